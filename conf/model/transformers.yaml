# For detection: DETR, RT-DETR or D-FINE from Hugging Face, with COCO's weights. experiment=detr suits it.
_target_: visionrig.models.TransformersDetector
name: facebook/detr-resnet-50  # on the Hub, or a folder
pretrained: true
freeze: true  # the convolutional backbone; false tunes it too
