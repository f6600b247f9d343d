"""Kinds of learning problem. The loop knows them only as `Task`."""

from visionrig.tasks.classification import Classification
from visionrig.tasks.task import Task

__all__ = ["Classification", "Task"]
