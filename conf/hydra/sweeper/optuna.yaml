# The sweeper of search=optuna and search=asha.
defaults:
  - sampler: tpe
  - _self_

_target_: hydra_plugins.visionrig_sweepers.Search
_recursive_: false
direction: null  # minimize or maximize; null follows task.monitor
storage: null
study_name: null
n_trials: 20
n_jobs: 2
max_failure_rate: 0.0
params: null
