# Resize to 448, take the centre, and pad by 42.
size: 448
train:
  resize: {_target_: torchvision.transforms.v2.Resize, size: "${image_size}", interpolation: "${interpolation}"}
  crop: {_target_: torchvision.transforms.v2.CenterCrop, size: "${image_size}"}
  pad: {_target_: torchvision.transforms.v2.Pad, padding: 42, fill: 0, padding_mode: constant}
eval:
  resize: {_target_: torchvision.transforms.v2.Resize, size: "${image_size}", interpolation: "${interpolation}"}
  crop: {_target_: torchvision.transforms.v2.CenterCrop, size: "${image_size}"}
  pad: {_target_: torchvision.transforms.v2.Pad, padding: 42, fill: 0, padding_mode: constant}
