# Pad to whole tiles of image_size, which counting and segmentation then take one by one.
size: 128
train:
  tiles: {_target_: visionrig.augment.PadToMultiple, multiple: "${image_size}"}
eval:
  tiles: ${aug.train.tiles}
