# Zero-pad and crop to image_size, without a flip: for digits.
train:
  pad: {_target_: torchvision.transforms.v2.Pad, padding: 4, fill: 0, padding_mode: constant}
  crop: {_target_: torchvision.transforms.v2.RandomCrop, size: "${image_size}"}
eval:
  pad: {_target_: torchvision.transforms.v2.CenterCrop, size: "${image_size}"}  # pads what is smaller
