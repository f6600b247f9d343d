# Folders of images and of their masks: index, palette or 0/255 PNGs.
defaults:
  - override /task@_global_.task: segmentation
_target_: visionrig.data.readers.masks
root: ???
names: null  # of the classes, in order; null numbers them
ignore_index: 255
skip_unreadable: false
