# Resize the short side (to 256 for 224), crop at random, mirror.
train:
  resize:
    _target_: torchvision.transforms.v2.Resize
    size: ${visionrig.uncropped:${image_size},${crop_fraction}}
    interpolation: ${interpolation}
  crop: {_target_: torchvision.transforms.v2.RandomCrop, size: "${image_size}"}
  flip: {_target_: torchvision.transforms.v2.RandomHorizontalFlip, p: 0.5}
eval:
  resize:
    _target_: torchvision.transforms.v2.Resize
    size: ${visionrig.uncropped:${image_size},${crop_fraction}}
    interpolation: ${interpolation}
  crop: {_target_: torchvision.transforms.v2.CenterCrop, size: "${image_size}"}
