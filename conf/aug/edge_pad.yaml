# Repeat the edges out to a multiple of the model's stride; predictions are cut back.
train:
  pad: {_target_: visionrig.augment.PadToMultiple, multiple: 32, padding_mode: edge, centred: true}
eval:
  pad: ${aug.train.pad}
