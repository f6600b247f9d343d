# Zero-pad, crop back at a random offset, mirror.
train:
  pad: {_target_: torchvision.transforms.v2.Pad, padding: 4, fill: 0, padding_mode: constant}
  crop: {_target_: torchvision.transforms.v2.RandomCrop, size: "${image_size}"}
  flip: {_target_: torchvision.transforms.v2.RandomHorizontalFlip, p: 0.5}
