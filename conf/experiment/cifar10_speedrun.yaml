# @package _global_
# A speedrun on CIFAR-10 that is sized for a GPU, after Keller Jordan's airbench. It has not been tuned on one.
defaults:
  - cifar100_fast
  - override /dataset: cifar10
  - override /split: none  # As in the records, all images are learnt. split=holdout validates.

aug:
  train:
    flip: {_target_: visionrig.augment.AlternatingFlip}
task: {tta: flip_shift}
loader: {batch_size: 2000, drop_last: true}
model: {widths: [64, 256, 256], stride: 1, logit_scale: 1.0, whitening_bias: true, ceil_mode: false}
optimizer: {lr: 0.24, momentum: 0.6, head_lr: 1340, other_lr: 106, weight_decay: 3.0e-06}
trainer: {epochs: 8, validate_every: 8, progressive_sizes: [24, 32, 32, 32], deterministic: false}
