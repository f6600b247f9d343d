# Reconstruction, plain or variational: MSE and PSNR of pixels from 0 to 1.
defaults:
  - override /model@_global_.model: autoencoder
  - override /optimizer@_global_.optimizer: adam
_target_: visionrig.tasks.Autoencoding
beta: 0.1  # for a variational model: the weight of the KL term, against an image's summed squared error
