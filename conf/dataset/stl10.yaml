# STL-10: 5,000 + 8,000 colour images, 96 px, and 100,000 unlabelled ones on request.
defaults:
  - override /aug@_global_.aug: pad_crop
_target_: visionrig.data.readers.stl10
root: ${data_dir}
unlabelled: false
