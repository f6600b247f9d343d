# A point on each thing to count, in a CSV or .mat file for each image.
defaults:
  - override /task@_global_.task: counting
_target_: visionrig.data.readers.points
root: ???
skip_unreadable: false
