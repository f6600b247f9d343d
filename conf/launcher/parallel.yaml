# @package _global_
# Run a sweep's jobs side by side on this machine.
defaults:
  - override /hydra/launcher: joblib

launcher:
  jobs: auto  # one for each GPU, or else for each core
hydra:
  launcher:
    batch_size: 1
