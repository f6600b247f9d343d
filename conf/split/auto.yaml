# The set's own validation part if it has one, or else a stratified 10 %.
_target_: visionrig.data.splits.auto
size: null
test_size: null  # for a set without a test part
seed: 0
