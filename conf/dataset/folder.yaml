# Class folders, with or without train, val and test above them.
_target_: visionrig.data.readers.folder
root: ???
skip_unreadable: false
mirror_safe: true  # false warns of flips, as for digits and letters
