from visionrig.tasks.detection.task import Detection

__all__ = ["Detection"]
