# The genetic algorithm NSGA-II.
# A setting that is null keeps Optuna's default.
_target_: optuna.samplers.NSGAIISampler
seed: null
population_size: 50
mutation_prob: null
crossover_prob: 0.9
swapping_prob: 0.5
