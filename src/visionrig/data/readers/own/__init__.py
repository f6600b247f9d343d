"""Datasets that are Python objects: torchvision's, and those of a user's script."""
