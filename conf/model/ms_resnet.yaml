# A spiking ResNet with membrane shortcuts, of 18, 34 or 104 layers.
_target_: visionrig.models.MSResNet
depth: 18
width: 64
time_steps: 6
