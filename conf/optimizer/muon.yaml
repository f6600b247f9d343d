# Muon on the hidden filters and matrices, and Nesterov SGD on the rest.
_target_: visionrig.training.optimizers.muon
lr: 0.07
momentum: 0.8
iterations: 3  # of Newton–Schulz
renormalize: true  # hold each weight's norm fixed, which suits layers that a batch norm follows
head_lr: 0.1
other_lr: 0.1  # norms and biases
other_momentum: 0.85
weight_decay: 0.0
decay_norms_and_biases: true
