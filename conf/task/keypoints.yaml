# @package _global_
# Named points, a box and a class for each object, scored by COCO's mAP.
defaults:
  - override /aug: whole
  - override /model: vit_detector
  - override /optimizer: muon_adamw
  - override /schedule: cosine

loader: {batch_size: 4}
schedule: {warmup: 0.05}
trainer: {min_epochs: 20, min_steps: 1600, validate_every: auto}
task:
  _target_: visionrig.tasks.Keypoints
  confidence: auto  # predict keeps objects above this (auto: where validation has its best F1),
  nms: 0.5  # and of two of a class whose boxes overlap more than this, the surer
  scoring_confidence: 0.01
  scoring_nms: 0.5
  sigmas: null  # how far each point may be off; null is COCO's for a person's 17, and else their mean
  monitor: keypoint_map  # or keypoint_ap50, pck, map or ap50
