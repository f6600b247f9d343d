# Fully connected layers.
_target_: visionrig.models.MLP
widths: [512, 256]
dropout: 0.0
