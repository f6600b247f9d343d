# No validation: train on everything, and test the last weights.
_target_: visionrig.data.splits.none
