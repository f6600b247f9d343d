# Any timm model, pretrained by default, with a new head.
_target_: visionrig.models.TimmModel
name: resnet18.a1_in1k
pretrained: true
freeze: false  # true trains the head alone, and 0.5 freezes the first half of the layers
options: {}  # for timm.create_model, as in +model.options.drop_rate=0.1
