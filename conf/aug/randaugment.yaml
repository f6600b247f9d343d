# To stack: RandAugment.
train:
  randaugment: {_target_: torchvision.transforms.v2.RandAugment, num_ops: 2, magnitude: 9}
