# Four convolutions with batch norm: small and quick.
_target_: visionrig.models.ConvNet
widths: [32, 64, 128, 256]
dropout: 0.0
