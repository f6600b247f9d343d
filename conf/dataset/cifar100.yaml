# CIFAR-100: 50,000 + 10,000 colour images, 32 px, with fine or coarse labels.
defaults:
  - override /aug@_global_.aug: pad_crop
_target_: visionrig.data.readers.cifar100
root: ${data_dir}
labels: fine
