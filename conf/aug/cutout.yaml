# To stack: blank a square of half the side after normalising.
after_norm:
  cutout: {_target_: visionrig.augment.Cutout, size: 0.5}
