"""The kinds of target that a set can have: one file for each, and one entry in `KINDS`."""

from visionrig.data.targets.boxes import BOXES
from visionrig.data.targets.instances import INSTANCES
from visionrig.data.targets.label_sets import LABEL_SETS
from visionrig.data.targets.labels import LABELS, NO_LABELS, QUESTIONS
from visionrig.data.targets.masks import MASKS
from visionrig.data.targets.numbers import NUMBERS
from visionrig.data.targets.points import POINTS
from visionrig.data.targets.poses import KEYPOINTS

# By the name that a task gives in `Needs(targets=…)`.
_SPATIAL = MASKS, BOXES, INSTANCES, KEYPOINTS, POINTS
KINDS = {kind.name: kind for kind in (LABELS, NO_LABELS, LABEL_SETS, NUMBERS, QUESTIONS, *_SPATIAL)}
