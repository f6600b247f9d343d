# CIFAR-10: 50,000 + 10,000 colour images, 32 px.
defaults:
  - override /aug@_global_.aug: pad_crop
_target_: visionrig.data.readers.cifar10
root: ${data_dir}
