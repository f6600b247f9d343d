# @package _global_
# Classification that first fits the head to a pretrained backbone's features, and then trains as usual.
defaults:
  - override /model: timm

task:
  _target_: visionrig.tasks.ProbeThenFinetune
  label_smoothing: 0.0
  monitor: top1  # or top5, balanced_accuracy, loss
  tta: none  # flip, shift or flip_shift
  probe_images: 32  # the head is fitted to at most this many times the number of classes
  probe_decay: 0.01
