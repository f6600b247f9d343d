# A random resized crop and AutoAugment's ImageNet policy.
train:
  crop:
    _target_: torchvision.transforms.v2.RandomResizedCrop
    size: ${image_size}
    scale: [0.08, 1.0]
    interpolation: ${interpolation}
  autoaugment: {_target_: torchvision.transforms.v2.AutoAugment, policy: imagenet}
eval:
  resize:
    _target_: torchvision.transforms.v2.Resize
    size: ${visionrig.uncropped:${image_size},${crop_fraction}}
    interpolation: ${interpolation}
  crop: {_target_: torchvision.transforms.v2.CenterCrop, size: "${image_size}"}
