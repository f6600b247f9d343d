# For model=transformers: resize as its weights expect, to a short side or to both sides.
train:
  resize:
    _target_: visionrig.augment.DetrResize
    size: ${image_size}
    interpolation: ${interpolation}
eval:
  resize: ${aug.train.resize}
