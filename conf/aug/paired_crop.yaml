# Crop at random, padding what is smaller (a mask as ignored), and mirror; evaluate on the whole image.
train:
  crop: {_target_: torchvision.transforms.v2.RandomCrop, size: "${image_size}", pad_if_needed: true, fill: 0}
  flip: {_target_: torchvision.transforms.v2.RandomHorizontalFlip, p: 0.5}
