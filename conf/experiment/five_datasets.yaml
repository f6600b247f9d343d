# @package _global_
# CIFAR-10, notMNIST, MNIST, SVHN and Fashion-MNIST in turn, each with its own statistics.
defaults:
  - /dataset@sets.second: notmnist
  - /split@sets.second.split: holdout
  - /dataset@sets.third: mnist
  - /dataset@sets.fourth: svhn
  - /dataset@sets.fifth: fashion_mnist
  - /norm@sets.second.norm: auto
  - /norm@sets.third.norm: auto
  - /norm@sets.fourth.norm: auto
  - /norm@sets.fifth.norm: auto
  - override /dataset: cifar10
  - override /task: continual
  - override /aug: none

image_size: 32
channels: 3
sets:
  second:
    max_per_class: ${dataset.max_per_class}
    split: {test_size: 0.2}
  third: {max_per_class: "${dataset.max_per_class}"}
  fourth: {max_per_class: "${dataset.max_per_class}"}
  fifth: {max_per_class: "${dataset.max_per_class}"}
loader: {batch_size: 64, eval_batch_size: 250}
trainer: {epochs: 3}
