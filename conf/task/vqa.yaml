# Answering questions about images, scored by the kind of question.
defaults:
  - override /aug@_global_.aug: pad_rotate
  - override /model@_global_.model: relation_network
  - override /split@_global_.split: holdout
  - override /optimizer@_global_.optimizer: adam
_target_: visionrig.tasks.QuestionAnswering
question: null  # for predict
