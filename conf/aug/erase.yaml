# To stack: blank a random box after normalising.
after_norm:
  erase:
    _target_: torchvision.transforms.v2.RandomErasing
    p: 0.5
    scale: [0.02, 0.33]
    ratio: [0.3, 3.3]
    value: 0
