# One label for each image: cross-entropy, top-1, top-5 and balanced accuracy.
_target_: visionrig.tasks.Classification
label_smoothing: 0.0
monitor: top1  # picks the checkpoint: top1, top5, balanced_accuracy or loss
tta: none  # flip, shift or flip_shift; reported as top1_tta, beside top1, and used by predict and export
