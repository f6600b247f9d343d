# Boxes in COCO's JSON or, as the task asks, its instances or keypoints.
defaults:
  - override /task@_global_.task: detection
_target_: visionrig.data.readers.coco
root: ${data_dir}/coco
train: null  # a JSON file, or a list of them; null looks for annotations/instances_train*.json and its kin
val: null  # likewise; false takes none
test: null
box_format: auto  # of a bbox: xywh, xyxy or cxcywh
skip_unreadable: false
