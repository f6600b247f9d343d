# @package _global_
# A ready Optuna search over the learning rate, the weight decay and label smoothing.
defaults:
  - optuna

hydra:
  sweeper:
    params:
      optimizer.lr: tag(log, interval(0.01, 1.0))
      optimizer.weight_decay: tag(log, interval(1e-5, 1e-2))
      task.label_smoothing: interval(0.0, 0.3)
