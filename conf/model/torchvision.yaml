# Any torchvision classifier, pretrained by default, with a new head.
_target_: visionrig.models.TorchvisionModel
name: resnet18
pretrained: true  # or the weights' name, such as IMAGENET1K_V1
freeze: false  # true trains the head alone, and 0.5 freezes the first half of the layers
options: {}  # for the model's builder
