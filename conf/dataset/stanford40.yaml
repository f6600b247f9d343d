# Stanford 40 Actions, in train and test class folders.
defaults:
  - folder
  - _self_
  - override /aug@_global_.aug: resize_crop
root: ${data_dir}/stanford40
