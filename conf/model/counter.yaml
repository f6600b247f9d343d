# For counting: pooling stages, then dilated convolutions.
_target_: visionrig.models.DilatedCounter
widths: [32, 64, 128]
dilated: [128, 128, 64]
