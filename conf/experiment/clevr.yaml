# @package _global_
# A Relation Network on CLEVR's pixels; model.source=scenes reads the descriptions instead.
defaults:
  - override /dataset: clevr

split: {size: 0.05}
loader: {batch_size: 64, eval_batch_size: 128}
optimizer: {lr: 5.0e-4}
trainer: {epochs: 100, clip_norm: 10.0}
