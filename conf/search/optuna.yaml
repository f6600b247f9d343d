# @package _global_
# Let Optuna search the ranges on the command line, by the validation metric. The same name continues it.
defaults:
  - override /hydra/sweeper: optuna

hydra:
  mode: MULTIRUN
  sweeper:
    n_trials: 20
    n_jobs: 1
    max_failure_rate: 1.0
    study_name: visionrig
    storage: sqlite:///${hydra.sweep.dir}/study.db
