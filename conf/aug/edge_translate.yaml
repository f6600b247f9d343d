# Mirror, and move by up to 5 % with the edges drawn out.
train:
  flip: {_target_: torchvision.transforms.v2.RandomHorizontalFlip, p: 0.5}
  pad:
    _target_: torchvision.transforms.v2.Pad
    padding: ${visionrig.margin:${image_size},0.05}
    padding_mode: edge
  translate: {_target_: torchvision.transforms.v2.RandomAffine, degrees: 0, translate: [0.05, 0.05]}
  crop: {_target_: torchvision.transforms.v2.CenterCrop, size: "${image_size}"}
