# Semi-supervised: a confident guess on a weak view labels the strong view.
defaults:
  - override /aug@_global_.aug: weak_strong
_target_: visionrig.tasks.FixMatch
ratio: 7  # unlabelled images in a step, for each labelled one
weight: 1.0  # of their loss; 0 trains on the labels alone, with the same batches
threshold: 0.95
monitor: top1
tta: none
