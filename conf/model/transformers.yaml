# A classifier, segmenter or detector from Hugging Face, with its own preprocessing. experiment=detr suits a detector.
_target_: visionrig.models.from_transformers
name: facebook/detr-resnet-50  # on the Hub, or a folder; for labels, such as microsoft/resnet-50
pretrained: true
freeze: false  # true freezes the backbone, and 0.5 the first half of its layers
