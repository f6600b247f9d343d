# For questions: a Relation Network, on pixels or on scene descriptions.
_target_: visionrig.models.RelationNetwork
source: pixels  # or scenes; none blanks the image
widths: [24, 24, 24, 24]
question_width: 128
relation_width: 256
relation_depth: 4
dropout: 0.1
