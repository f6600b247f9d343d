# An .npz file, or a folder of .npy files: x_train, y_train, x_test and so on.
_target_: visionrig.data.readers.arrays
root: ???
layout: auto  # channels_first or channels_last, where the shape does not tell
