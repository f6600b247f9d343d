# Zero-pad by 2, which takes 28 px to 32.
train:
  pad: {_target_: torchvision.transforms.v2.Pad, padding: 2, fill: 0, padding_mode: constant}
eval:
  pad: {_target_: torchvision.transforms.v2.Pad, padding: 2, fill: 0, padding_mode: constant}
