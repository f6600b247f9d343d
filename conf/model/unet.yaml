# For segmentation: a U-Net on any timm encoder.
_target_: visionrig.models.UNet
name: resnet18.a1_in1k
pretrained: true
freeze: false  # true freezes the backbone, and 0.5 the first half of its layers
widths: [128, 64, 48, 32]  # of the decoder's stages, as far as the encoder has stages to join
