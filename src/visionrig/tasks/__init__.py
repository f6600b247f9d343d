"""Kinds of learning problem. The loop knows them only as `Task`."""

from visionrig.data.batch import Batch
from visionrig.data.streams import Together
from visionrig.tasks.adaptation import Adaptation
from visionrig.tasks.autoencoder import Reconstruction
from visionrig.tasks.classification import Classification
from visionrig.tasks.continual import Continual
from visionrig.tasks.needs import Needs
from visionrig.tasks.reid import Reidentification
from visionrig.tasks.semi_supervised import FixMatch, MeanTeacher
from visionrig.tasks.task import Task

__all__ = [
    "Adaptation",
    "Batch",
    "Classification",
    "Continual",
    "FixMatch",
    "MeanTeacher",
    "Needs",
    "Reconstruction",
    "Reidentification",
    "Task",
    "Together",
]
