# @package _global_
# A box and a class for each object, scored by COCO's mAP.
defaults:
  - override /aug: letterbox
  - override /model: fcos
  - override /optimizer: adamw

loader: {batch_size: 8}
task:
  _target_: visionrig.tasks.Detection
  confidence: auto  # predict keeps boxes above this (auto: where validation has its best F1),
  nms: 0.4  # and of two of a class that overlap more than this, the surer
  scoring_confidence: 0.01
  scoring_nms: 0.5
  monitor: map  # or ap50
