# Semi-supervised: agree with a running average of the model, on two draws of an image.
defaults:
  - override /aug@_global_.aug: reflect_jitter
_target_: visionrig.tasks.MeanTeacher
ratio: 3  # unlabelled images in a step, for each labelled one
weight: 3.0  # of their loss; 0 trains on the labels alone, with the same batches
decay: 0.99
ramp_up: 0.3  # the share of the run over which the weight rises
monitor: top1
tta: none
