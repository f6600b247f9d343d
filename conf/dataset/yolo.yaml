# YOLO's boxes, polygons or keypoints in text files, with or without a data.yaml.
defaults:
  - override /task@_global_.task: detection
_target_: visionrig.data.readers.yolo
root: ???  # the set's folder, or its YAML file
names: null  # of the classes, in order; null reads them from a YAML file or classes.txt in root
missing_labels: auto  # an image without a file is empty, or to skip; auto is empty unless that is doubtful
keypoints: auto  # whether keypoints follow each box, where a polygon could be meant
skip_unreadable: false
