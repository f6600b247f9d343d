"""The one loop, and what it runs on: optimisers, schedules and devices."""

from visionrig.training.config import Trainer
