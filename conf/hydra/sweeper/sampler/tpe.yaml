# Tree-structured Parzen estimators: try values near those of the good trials.
# A setting that is null keeps Optuna's default.
_target_: optuna.samplers.TPESampler
seed: null
n_startup_trials: 10
n_ei_candidates: 24
multivariate: null
