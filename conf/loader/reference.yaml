# Every step on one image at a time, by torchvision itself, under torch's DataLoader.
defaults: [auto, _self_]
reference: true
