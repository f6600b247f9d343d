# @package _global_
# Submit a sweep as a SLURM array. A job that is pre-empted or runs out of time is requeued and resumed.
defaults:
  - override /hydra/launcher: submitit_slurm

hydra:
  launcher:
    timeout_min: 240
    cpus_per_task: 8
    max_num_timeout: 20  # how often a job may run out of time
