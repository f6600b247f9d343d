# To stack: TrivialAugment.
train:
  trivialaugment: {_target_: torchvision.transforms.v2.TrivialAugmentWide}
