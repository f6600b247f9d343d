# The last fraction or count of the training images.
_target_: visionrig.data.splits.tail
size: 0.1
