# Fashion-MNIST: 60,000 + 10,000 grey images of clothes, 28 px.
_target_: visionrig.data.readers.fashion_mnist
root: ${data_dir}
