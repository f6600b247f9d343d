# Boxes in COCO's JSON.
defaults:
  - override /task@_global_.task: detection
_target_: visionrig.data.readers.coco
root: ${data_dir}/coco
train: null  # a JSON file; null looks for annotations/instances_train*.json and its kin
val: null
test: null
skip_unreadable: false
