# For detection: any of torchvision's detectors, with COCO's weights by default.
_target_: visionrig.models.TorchvisionDetector
name: fasterrcnn_mobilenet_v3_large_fpn
pretrained: true
options: {}  # for its builder, as in +model.options.box_detections_per_img=300
