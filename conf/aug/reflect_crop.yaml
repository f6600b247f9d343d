# Reflect-pad, mirror, crop back at a random offset.
train:
  pad: {_target_: torchvision.transforms.v2.Pad, padding: 4, padding_mode: reflect}
  flip: {_target_: torchvision.transforms.v2.RandomHorizontalFlip, p: 0.5}
  crop: {_target_: torchvision.transforms.v2.RandomCrop, size: "${image_size}"}
