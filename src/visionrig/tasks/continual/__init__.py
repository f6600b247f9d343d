from visionrig.tasks.continual.task import Continual

__all__ = ["Continual"]
