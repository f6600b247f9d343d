# @package _global_
# Classification by a new head alone, on features that are computed once and cached.
defaults:
  - override /model: timm

task:
  _target_: visionrig.tasks.LinearProbe
  label_smoothing: 0.0
  monitor: top1  # or top5, balanced_accuracy, loss
