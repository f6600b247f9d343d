# ImageNet in class folders: train and val, or ILSVRC2012_img_train and _val.
defaults:
  - folder
  - _self_
  - override /aug@_global_.aug: imagenet
root: ${data_dir}/imagenet
