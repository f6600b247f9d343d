# SVHN: 73,257 + 26,032 house-number digits, 32 px.
_target_: visionrig.data.readers.svhn
root: ${data_dir}
