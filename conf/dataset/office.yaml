# One domain of Office or Office-Caltech, in class folders.
defaults:
  - override /aug@_global_.aug: resize_crop
_target_: visionrig.data.readers.office
root: ${data_dir}/office_caltech
domain: amazon  # or webcam, dslr, caltech
skip_unreadable: false
