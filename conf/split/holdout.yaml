# A stratified fraction or count of the training images.
_target_: visionrig.data.splits.holdout
size: 0.1
test_size: null  # for a set without a test part
seed: 0
