# MNIST-M: digits blended with photos, 32 px, in two lists.
defaults:
  - list
  - _self_
root: ${data_dir}/mnist_m
train: mnist_m_train_labels.txt
test: mnist_m_test_labels.txt
mirror_safe: false
