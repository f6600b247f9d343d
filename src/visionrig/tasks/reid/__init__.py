from visionrig.tasks.reid.task import Reidentification

__all__ = ["Reidentification"]
