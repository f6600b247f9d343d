# @package _global_
# SVHN with shifts and no flips.
defaults:
  - override /dataset: svhn
  - override /aug: shift
  - override /norm: half
