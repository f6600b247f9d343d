# Adam.
_target_: visionrig.training.optimizers.adam
lr: 0.001
betas: [0.9, 0.999]
eps: 1.0e-8
weight_decay: 0.0
decoupled: false
decay_norms_and_biases: true
backbone_lr_scale: 1.0  # of everything but the head
layer_decay: null  # such as 0.75: each layer learns at that share of the next one's rate
