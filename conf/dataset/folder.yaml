# Class folders, with or without train, val and test above them.
_target_: visionrig.data.readers.folder
root: ???
skip_unreadable: false
mirror_safe: true  # false warns of flips, as for digits and letters
open_set: false  # true lets val and test have classes that train lacks, as in re-identification
