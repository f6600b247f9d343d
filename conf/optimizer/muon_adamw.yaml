# Muon on the head's matrices and filters, and AdamW on the rest. It suits a new decoder.
_target_: visionrig.training.optimizers.muon_adamw
lr: 0.005
betas: [0.9, 0.95]
weight_decay: 0.3
backbone_lr_scale: 1.0
layer_decay: null
