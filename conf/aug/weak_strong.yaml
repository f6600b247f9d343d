# Two views: mirror, reflect-pad and crop; the strong one adds RandAugment and cutout.
train:
  flip: {_target_: torchvision.transforms.v2.RandomHorizontalFlip, p: 0.5}
  pad: {_target_: torchvision.transforms.v2.Pad, padding: 2, padding_mode: reflect}
  crop: {_target_: torchvision.transforms.v2.RandomCrop, size: "${image_size}"}
views:
  strong:
    train:  # the first three follow the weak view's, when those are changed or removed
      flip: ${oc.select:aug.train.flip,null}
      pad: ${oc.select:aug.train.pad,null}
      crop: ${oc.select:aug.train.crop,null}
      randaugment: {_target_: torchvision.transforms.v2.RandAugment, num_ops: 2, magnitude: 10}
    after_norm:
      cutout: {_target_: visionrig.augment.Cutout, size: 0.5}
