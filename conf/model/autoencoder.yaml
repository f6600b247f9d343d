# For task=autoencoder: strided convolutions down to a short code, and back up.
_target_: visionrig.models.Autoencoder
latent: 32
widths: [32, 64]
variational: false
