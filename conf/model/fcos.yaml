# For detection: torchvision's FCOS on any timm backbone.
_target_: visionrig.models.FCOS
name: resnet18.a1_in1k
pretrained: true
freeze: false  # true freezes the backbone, and 0.5 the first half of its layers
width: 128
depth: 2  # convolutions in each head
