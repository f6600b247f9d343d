"""Architectures. Each takes whichever of `in_channels`, `image_size` and `num_classes` it needs."""

from visionrig.models.autoencoder import Autoencoder
from visionrig.models.convnet import ConvNet
from visionrig.models.counter import DilatedCounter
from visionrig.models.detectors import FCOS, TorchvisionDetector
from visionrig.models.lenet import LeNet
from visionrig.models.mlp import MLP
from visionrig.models.ms_resnet import MSResNet
from visionrig.models.pretrained import TimmModel, TorchvisionModel
from visionrig.models.pyramidnet import PyramidNet
from visionrig.models.relation import RelationNetwork
from visionrig.models.resnet import ResNet
from visionrig.models.segmenters import TorchvisionSegmenter, UNet
from visionrig.models.speedrun import SpeedrunNet
from visionrig.models.whitened import WhitenedNet
from visionrig.models.wide_resnet import WideResNet

__all__ = [
    "FCOS",
    "MLP",
    "Autoencoder",
    "ConvNet",
    "DilatedCounter",
    "LeNet",
    "MSResNet",
    "PyramidNet",
    "RelationNetwork",
    "ResNet",
    "SpeedrunNet",
    "TimmModel",
    "TorchvisionDetector",
    "TorchvisionModel",
    "TorchvisionSegmenter",
    "UNet",
    "WhitenedNet",
    "WideResNet",
]
