# Boxes in YOLO's text files, in labels/ beside images/.
defaults:
  - override /task@_global_.task: detection
_target_: visionrig.data.readers.yolo
root: ???
names: null  # of the classes, in order; null reads them from a YAML file or classes.txt in root
skip_unreadable: false
