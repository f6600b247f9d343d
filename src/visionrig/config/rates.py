"""Rates for the models that an optimiser's own would harm. That one suits a new model with batch norm."""

import re

from visionrig.config.identity import Settings
from visionrig.config.tree import Tree

_SGD, _ADAM, _MUON = (f"visionrig.training.optimizers.{name}" for name in ("sgd", "adam", "muon_adamw"))
OWN_RATES = {_SGD: 0.2, _ADAM: 0.001, _MUON: 0.005}  # as in conf/optimizer
_LIBRARIES = tuple(
    f"visionrig.models.{name}" for name in ("TimmModel", "TorchvisionModel", "from_transformers")
)
_WITHOUT_NORMS = ("visionrig.models.LeNet", "visionrig.models.MLP")
_BATCH_NORMED = re.compile("resn|densenet|mobilenet|efficientnet|regnet|shufflenet|mnasnet|inception|_bn")
_TRANSFORMERS = re.compile(
    "(?<!mobile)(?<!le)vit|deit|beit|eva|swin|cait|xcit|former|hiera|aimv2|dinov|nvidia/mit"
)
_TRANSFORMER_RATE = 3e-5  # Much more than this makes a pretrained transformer forget what it knows.
_TOP_LAYER_RATE = 1e-4  # under layer decay


def suitable_rates(tree: Tree) -> Settings:
    """The optimiser's settings that must change, supposing that the user has given none of them."""
    model, optimizer = tree["model"], tree["optimizer"]
    target, name = model["_target_"], str(model.get("name"))
    is_sgd = optimizer["_target_"] == _SGD
    has_own_rate = optimizer["lr"] == OWN_RATES[optimizer["_target_"]]
    if not model.get("pretrained"):
        lacks_norms = target in _WITHOUT_NORMS or (target in _LIBRARIES and not _BATCH_NORMED.search(name))
        return {"lr": 0.03} if is_sgd and has_own_rate and lacks_norms else {}
    if model.get("freeze") is True or tree["task"]["_target_"].endswith(".LinearProbe"):
        return {}
    rates = {}
    if is_sgd and has_own_rate:
        rates["lr"] = 0.1 if target in _LIBRARIES and not _TRANSFORMERS.search(name) else 0.01
        rates["backbone_lr_scale"] = 0.1
    if _TRANSFORMERS.search(name):
        rate = _TOP_LAYER_RATE if optimizer.get("layer_decay") else _TRANSFORMER_RATE
        scale = rate / rates.get("lr", optimizer["lr"])
        rates["backbone_lr_scale"] = min(float(f"{scale:.1g}"), optimizer["backbone_lr_scale"])
    return {key: value for key, value in rates.items() if value != optimizer[key]}
