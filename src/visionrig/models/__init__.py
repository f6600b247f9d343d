"""Architectures. Each takes whichever of `in_channels`, `image_size` and `num_classes` it needs."""

from visionrig.models.autoencoder import Autoencoder
from visionrig.models.ms_resnet import MSResNet
from visionrig.models.pretrained import TimmModel, TorchvisionModel
from visionrig.models.relation import RelationNetwork
from visionrig.models.resnets import PyramidNet, ResNet, WideResNet
from visionrig.models.segmenters import DilatedCounter, TorchvisionSegmenter, UNet
from visionrig.models.small import MLP, ConvNet, LeNet
from visionrig.models.speedrun import SpeedrunNet, WhitenedNet
from visionrig.models.torchvision_detectors import FCOS, TorchvisionDetector
from visionrig.models.transformers_models import from_transformers
from visionrig.models.vit_classifier import VitClassifier
from visionrig.models.vit_decoder import VitSegmenter
from visionrig.models.vit_detector import VitDetector
