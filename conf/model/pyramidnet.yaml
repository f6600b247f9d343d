# PyramidNet, of 110 layers and alpha 48 by default.
_target_: visionrig.models.PyramidNet
depth: 110
alpha: 48
