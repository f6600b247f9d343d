# CLEVR v1.0: images, questions and scenes.
defaults:
  - override /task@_global_.task: vqa
_target_: visionrig.data.readers.clevr
root: ${data_dir}/CLEVR_v1.0
skip_unreadable: false
