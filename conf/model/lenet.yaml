# LeNet: two convolutions and two linear layers.
_target_: visionrig.models.LeNet
