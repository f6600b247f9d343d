# notMNIST: the letters A to J in class folders, 28 px.
defaults:
  - folder
  - _self_
root: ${data_dir}/notmnist
skip_unreadable: true  # the published set has a few empty files
mirror_safe: false
