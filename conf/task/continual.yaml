# Continual learning, through several sets or groups of classes: fine-tuning, replay or EWC.
defaults:
  - override /schedule@_global_.schedule: constant
  - override /optimizer@_global_.optimizer: adam
_target_: visionrig.tasks.Continual
method: replay  # or finetune, ewc
heads: each  # a head for each stage, or shared
groups: null  # for one dataset: how many groups of classes, or lists of them, as in [[0,1],[2,3]]
memory: 200  # for replay: the images kept of each stage
ewc_weight: 100.0
ewc_samples: 200  # images that measure each weight's importance to a stage
stage: null  # for predict: the stage that the images belong to
