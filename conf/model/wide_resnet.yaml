# A wide residual network, WRN-28-10 by default.
_target_: visionrig.models.WideResNet
depth: 28
width: 10
dropout: 0.0
