# Files of `path label` lines, or CSVs with those columns.
_target_: visionrig.data.readers.lists
root: null  # where the paths start; by default, the folder of the training list
train: null  # by default, train.csv or train.txt in root; likewise val and test
val: null
test: null
skip_unreadable: false
mirror_safe: true  # false warns of flips, as for digits and letters
