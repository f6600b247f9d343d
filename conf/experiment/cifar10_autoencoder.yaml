# @package _global_
# A convolutional autoencoder of CIFAR-10; model.variational=true makes it a VAE.
defaults:
  - override /dataset: cifar10
  - override /task: autoencoder
  - override /aug: none

model: {latent: 128}
loader: {batch_size: 64, eval_batch_size: 250}
optimizer: {lr: 0.003}
