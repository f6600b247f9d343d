# Pascal VOC's boxes in XML or, as the task asks, its masks or instances.
defaults:
  - override /task@_global_.task: detection
_target_: visionrig.data.readers.voc
root: ???
names: null  # of the classes, in order; null takes those that occur
colors: null  # for masks, as in dataset=masks
ignore_index: 255
skip_unreadable: false
