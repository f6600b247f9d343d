"""Kinds of learning problem. The loop knows them only as `Task`."""

from visionrig.data.loading.batch import Batch
from visionrig.data.loading.streams import Together
from visionrig.tasks.adaptation import Adaptation
from visionrig.tasks.autoencoder import Autoencoding
from visionrig.tasks.classification import Classification
from visionrig.tasks.continual import Continual
from visionrig.tasks.counting import Counting
from visionrig.tasks.detection import Detection
from visionrig.tasks.distillation import Distillation
from visionrig.tasks.instances import InstanceSegmentation
from visionrig.tasks.keypoints import Keypoints
from visionrig.tasks.linear_probe import LinearProbe, ProbeThenFinetune
from visionrig.tasks.multilabel import MultilabelClassification
from visionrig.tasks.needs import Needs
from visionrig.tasks.regression import Regression
from visionrig.tasks.reid import Reidentification
from visionrig.tasks.segmentation import Segmentation
from visionrig.tasks.semi_supervised import FixMatch, MeanTeacher
from visionrig.tasks.task import Task
from visionrig.tasks.vqa import QuestionAnswering
