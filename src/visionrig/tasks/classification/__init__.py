from visionrig.tasks.classification.task import Classification

__all__ = ["Classification"]
