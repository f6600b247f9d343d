# Batched wherever the steps allow, and per image in workers elsewhere.
_target_: visionrig.data.Loading
batch_size: 128  # of all ranks together
eval_batch_size: ${.batch_size}
workers: auto
pin_memory: true
drop_last: false  # in training only
cache: null  # keep photos shrunk to this short side, such as 256
cache_format: raw  # jpeg takes an eighth of the room, and implies cache=256
balanced: false
reference: false
