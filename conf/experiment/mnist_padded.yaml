# @package _global_
# LeNet on MNIST padded to 32 px, with 10,000 images for validation.
defaults:
  - mnist_lenet
  - override /aug: pad_to_32
  - override /norm: mnist32
  - override /split: holdout

split: {size: 10000}
