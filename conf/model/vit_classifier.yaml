# A linear head on the pooled features of a frozen vision transformer, DINOv2 by default.
_target_: visionrig.models.VitClassifier
name: vit_small_patch14_dinov2.lvd142m
pretrained: true
freeze: true  # false tunes the backbone too, and 0.75 freezes the first three quarters of its layers
