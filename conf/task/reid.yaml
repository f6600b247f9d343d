# Re-identification: identity and batch-hard triplet losses, scored by mAP and rank-k.
defaults:
  - override /aug@_global_.aug: reid
  - override /split@_global_.split: unseen
  - override /optimizer@_global_.optimizer: adam
_target_: visionrig.tasks.Reidentification
instances: 4  # K, the images of each identity in a batch; P is loader.batch_size / K
margin: 0.3
triplet_weight: 1.0
identity_weight: 1.0
label_smoothing: 0.1
monitor: map  # or rank1
