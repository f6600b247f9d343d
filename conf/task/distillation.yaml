# Classification that also learns from a teacher's probabilities (set task.teacher).
_target_: visionrig.tasks.Distillation
teacher: ???  # an earlier run's folder, or the name of a pretrained timm model
weight: 0.9  # of the teacher's term; the labels' loss has the rest
temperature: 2.0
trust_code: false  # true lets the teacher's run call code other than visionrig's
label_smoothing: 0.0
monitor: top1  # or top5, balanced_accuracy, loss
tta: none  # flip, shift or flip_shift
