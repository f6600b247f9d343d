# For segmentation: any of torchvision's models, with COCO's weights by default.
_target_: visionrig.models.TorchvisionSegmenter
name: lraspp_mobilenet_v3_large
pretrained: true
