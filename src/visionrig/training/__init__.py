"""The one loop, and what it runs on: optimisers, schedules, devices, ranks and signals."""

from visionrig.training.trainer import Trainer

__all__ = ["Trainer"]
