# No augmentation.
train: {}
