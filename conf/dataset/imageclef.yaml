# One domain of ImageCLEF-DA, from its list file.
defaults:
  - override /aug@_global_.aug: resize_crop
_target_: visionrig.data.readers.imageclef
root: ${data_dir}/image_CLEF
domain: i  # or b, c, p
skip_unreadable: false
