# As auto, but only a few training images keep their labels, equally many of each class.
_target_: visionrig.data.splits.few_labels
labels: ???  # in all; null keeps every label
size: null
test_size: null
seed: 0
