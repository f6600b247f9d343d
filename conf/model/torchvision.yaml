# Any torchvision classifier, pretrained by default, with a new head.
_target_: visionrig.models.TorchvisionModel
name: resnet18
pretrained: true  # or the weights' name, such as IMAGENET1K_V1
freeze: false  # train the head alone
options: {}  # for the model's builder
