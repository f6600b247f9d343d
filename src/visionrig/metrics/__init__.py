"""The options of the `metrics` group, and the arithmetic of the tasks' own scores."""

from visionrig.metrics.classification import Auroc, CalibrationError, Kappa, MacroF1, MatthewsCorrelation
