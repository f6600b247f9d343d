# A folder of images without labels.
_target_: visionrig.data.readers.unlabelled
root: ???
skip_unreadable: false
mirror_safe: true
