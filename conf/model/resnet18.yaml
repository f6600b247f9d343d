# ResNet-18 with a stem for small images; for photos, use model=timm.
defaults: [resnet20, _self_]
blocks: 2
widths: [64, 128, 256, 512]
shortcut: conv
