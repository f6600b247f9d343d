# Market-1501's layout: people named by identity and camera, with queries and a gallery.
defaults:
  - override /task@_global_.task: reid
_target_: visionrig.data.readers.market1501
root: ${data_dir}/Market-1501-v15.09.15
skip_unreadable: false
