# Adam with decoupled weight decay, which skips norms and biases.
defaults: [adam, _self_]
weight_decay: 0.05
decoupled: true
decay_norms_and_biases: false
