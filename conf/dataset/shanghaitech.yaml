# ShanghaiTech's crowds, part A; dataset.root can name part B.
defaults:
  - override /task@_global_.task: counting
_target_: visionrig.data.readers.points
root: ${data_dir}/ShanghaiTech/part_A
skip_unreadable: false
