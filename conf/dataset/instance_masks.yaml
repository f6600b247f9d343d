# Masks with one id for each object: as boxes or, as the task asks, as instances, points or a foreground.
defaults:
  - override /task@_global_.task: detection
_target_: visionrig.data.readers.instance_masks
root: ???
name: object  # of the one class
skip_unreadable: false
