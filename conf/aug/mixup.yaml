# To stack: blend pairs of images, and their labels.
after_norm:
  mixup: {_target_: torchvision.transforms.v2.MixUp, alpha: 0.2}
