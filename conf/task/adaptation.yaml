# Domain adaptation from dataset to sets.target, whose labels only score: source-only, DANN or Deep CORAL.
defaults:
  - /dataset@_global_.sets.target: mnist_m
  - /split@_global_.sets.target.split: none
  - _self_
_target_: visionrig.tasks.Adaptation
method: dann  # or source_only, coral
weight: 1.0  # of the reversed gradient, or of the CORAL loss
layer: null  # the model's layer whose input is aligned; null is the head
critic_width: 256  # for dann
tta: none
