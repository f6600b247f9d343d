"""What Hydra's multirun lacks: jobs checked beforehand, named by their config, and reported on."""
