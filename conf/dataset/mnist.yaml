# MNIST: 60,000 + 10,000 grey digits, 28 px.
_target_: visionrig.data.readers.mnist
root: ${data_dir}
