# Any map-style dataset, by dataset.source._target_.
_target_: visionrig.data.readers.dataset
source:
  _target_: ???
  _partial_: true
root: ${data_dir}
# The arguments of each part. By default, train=True and False, or split=train and test.
train: null
val: null
test: null
