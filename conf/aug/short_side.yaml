# For detectors: resize the short side to 800, and the long one to at most 1,333.
size: 800
train:
  resize:
    _target_: torchvision.transforms.v2.Resize
    size: ${image_size}
    max_size: 1333
    interpolation: ${interpolation}
eval:
  resize: ${aug.train.resize}
