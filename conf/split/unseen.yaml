# Whole classes, which training never sees: for re-identification.
_target_: visionrig.data.splits.unseen
size: 0.2  # of the classes: a fraction or a count
test_size: null  # for a set without a test part
seed: 0
