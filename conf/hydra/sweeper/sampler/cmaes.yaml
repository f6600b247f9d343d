# The evolution strategy CMA-ES.
# A setting that is null keeps Optuna's default.
_target_: optuna.samplers.CmaEsSampler
seed: null
independent_sampler: null
warn_independent_sampling: true
consider_pruned_trials: false
use_separable_cma: false
source_trials: null
