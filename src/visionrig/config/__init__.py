"""From Hydra's groups and overrides to a checked `Config`, and the objects that it describes."""
