# To stack: swap a box between pairs of images, and share the labels by area.
after_norm:
  cutmix: {_target_: torchvision.transforms.v2.CutMix, alpha: 1.0}
