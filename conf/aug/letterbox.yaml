# Scale into 416 × 416 keeping the aspect, and fill with grey; predictions are mapped back.
size: 416
train:
  letterbox:
    _target_: visionrig.augment.Letterbox
    size: ${image_size}
    fill: 128
    interpolation: ${interpolation}
eval:
  letterbox: ${aug.train.letterbox}
