"""The options of the `loss` group, and the arithmetic of the tasks' own losses."""

from visionrig.losses.classification import BinaryCrossEntropy, CrossEntropy, Dice, DiceCrossEntropy, Focal
