# Images named in lists, or in files of one name a line.
_target_: visionrig.data.splits.ids
val: ???
train: null  # all the others
test: null  # the set's own
