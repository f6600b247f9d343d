# Mirror left to right.
train:
  flip: {_target_: torchvision.transforms.v2.RandomHorizontalFlip, p: 0.5}
