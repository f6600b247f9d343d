# SGD with Nesterov momentum.
_target_: visionrig.training.optimizers.sgd
lr: 0.2
momentum: 0.9
nesterov: true
weight_decay: 5.0e-4
decay_norms_and_biases: true
backbone_lr_scale: 1.0  # of everything but the head
layer_decay: null  # such as 0.75: each layer learns at that share of the next one's rate
