"""Hydra and OmegaConf stay in here. What leaves is plain dictionaries, and the objects they describe."""
