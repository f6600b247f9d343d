# For people, three views (whole, body, limbs), each resized, turned, jittered, cropped and erased.
size: [256, 128]
train:
  resize:
    _target_: torchvision.transforms.v2.Resize
    size: ${visionrig.both_sides:${image_size}}
    interpolation: ${interpolation}
  rotate: {_target_: torchvision.transforms.v2.RandomRotation, degrees: 5}
  jitter: {_target_: torchvision.transforms.v2.ColorJitter, brightness: 0.1, contrast: 0.1, saturation: 0.1}
  pad: {_target_: torchvision.transforms.v2.Pad, padding: 10}
  crop: {_target_: torchvision.transforms.v2.RandomCrop, size: "${image_size}"}
eval:
  resize: ${aug.train.resize}
after_norm:
  erase: {_target_: torchvision.transforms.v2.RandomErasing, p: 0.5}
views:
  body:
    train:
      band: {_target_: visionrig.augment.Band, top: 0.15, bottom: 0.6}
      resize: {_target_: torchvision.transforms.v2.Resize, size: [128, 128], interpolation: "${interpolation}"}
      rotate: ${oc.select:aug.train.rotate,null}
      jitter: ${oc.select:aug.train.jitter,null}
      pad: ${oc.select:aug.train.pad,null}
      crop: {_target_: torchvision.transforms.v2.RandomCrop, size: "${..resize.size}"}
    eval:
      band: ${..train.band}
      resize: ${..train.resize}
    after_norm: ${aug.after_norm}
  limb:
    train:
      band: {_target_: visionrig.augment.Band, top: 0.45, bottom: 1.0}
      resize: {_target_: torchvision.transforms.v2.Resize, size: [160, 128], interpolation: "${interpolation}"}
      rotate: ${oc.select:aug.train.rotate,null}
      jitter: ${oc.select:aug.train.jitter,null}
      pad: ${oc.select:aug.train.pad,null}
      crop: {_target_: torchvision.transforms.v2.RandomCrop, size: "${..resize.size}"}
    eval:
      band: ${..train.band}
      resize: ${..train.resize}
    after_norm: ${aug.after_norm}
