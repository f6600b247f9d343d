"""The DETR family from Hugging Face's transformers, with the head that has learnt COCO and its own loss."""

import json
import re
import sys
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import partial
from typing import Any
from unittest.mock import patch

import numpy as np
import torch
from PIL import Image
from torch import Tensor, nn
from torchvision import ops

from visionrig.augment.tensors import on_device
from visionrig.data.loading.batch import Batch
from visionrig.data.targets.boxes import Boxes
from visionrig.errors import UserError, require_extra, some
from visionrig.models.detections import as_boxes, best_candidates, in_rows, thin_out
from visionrig.models.layers import Computed
from visionrig.models.pretrained import ExpectedInput, LibraryModel, building, grey_as_rgb, take_bands
from visionrig.ranges import Fraction
from visionrig.system.console import log

_DEFAULT = "facebook/detr-resnet-50"
_FAMILY = "detr", "conditional_detr", "deformable_detr", "rt_detr", "rt_detr_v2", "d_fine"
_BY_CLASS = re.compile(r"(class_labels_classifier|class_embed|enc_score_head)(\.\d+)?$")
# Some of the weights have Pascal VOC's names for COCO's classes.
_SYNONYMS = {"aeroplane": "airplane", "motorbike": "motorcycle", "sofa": "couch", "tvmonitor": "tv"}


class TransformersDetector(LibraryModel):
    """A class that the weights know keeps its output, and any other gets a new one beside those."""

    learns = ("boxes",)
    net: Any

    def __init__(
        self,
        class_names: Sequence[str],
        facts: Mapping[str, Any],
        name: str = _DEFAULT,
        pretrained: bool = True,
        freeze: bool | Fraction = True,
        load_weights: bool = True,
        in_channels: int = 3,
    ) -> None:
        with _library(name, fetches=pretrained and load_weights) as transformers:
            config = transformers.AutoConfig.for_model(**facts["architecture"])
            net = transformers.AutoModelForObjectDetection.from_config(config)
            if pretrained and load_weights:  # A model that is loaded as a whole would train other parameters.
                net.load_state_dict(_read_weights(transformers, name))
        known = {_spelling(label): number for number, label in net.config.id2label.items()}
        keys = list(map(_spelling, class_names))
        is_new = [key not in known or keys.index(key) < number for number, key in enumerate(keys)]
        fresh = iter(range(net.config.num_labels, net.config.num_labels + sum(is_new)))
        self.outputs = [next(fresh) if new else known[key] for key, new in zip(keys, is_new, strict=True)]
        self.knows_classes = pretrained and not any(is_new)
        self._known = net.config.num_labels
        _add_classes(net, sum(is_new))
        take_bands(net.model.backbone, in_channels)
        super().__init__(net.float(), pretrained, freeze)

    @staticmethod
    def study(name: str = _DEFAULT, **_: Any) -> dict[str, Any]:
        """The run keeps the architecture, so that it opens without the Hub."""
        with _library(name) as transformers:
            config = transformers.AutoConfig.from_pretrained(name, trust_remote_code=False)
        if config.model_type not in _FAMILY:
            raise UserError(
                f"{name} is a {config.model_type}. model=transformers takes: {', '.join(_FAMILY)}."
            )
        settings = json.loads(config.to_json_string(use_diff=False))
        return {
            "architecture": {
                key: settings[key] for key in settings if key not in ("transformers_version", "_name_or_path")
            }
        }

    @staticmethod
    def preprocessing(name: str = _DEFAULT, **_: Any) -> ExpectedInput:
        with _library(name) as transformers:
            own = transformers.AutoImageProcessor.from_pretrained(name, trust_remote_code=False)
        size = own.size.get("shortest_edge") or [own.size["height"], own.size["width"]]
        mean, std = (own.image_mean, own.image_std) if own.do_normalize else ([0.0] * 3, [1.0] * 3)
        interpolation = Image.Resampling(own.resample).name.lower()
        return ExpectedInput(
            f"the weights of {name}", size, 3, interpolation, norm={"mean": list(mean), "std": list(std)}
        )

    def get_classifier(self) -> tuple[nn.Module, ...]:
        return tuple(_layers_by_class(self.net))

    def carry_over(self, earlier: Tensor, own: Tensor) -> Tensor:
        """A class layer of a run with other classes still has those that the weights know."""
        classes = self.net.config.num_labels
        return _regrown(earlier, self._known, classes - self._known, len(own) - classes)

    def head_layers(self) -> set[nn.Module]:
        """`freeze` is about the convolutional backbone alone."""
        return set(self.net.modules()) - set(self.net.model.backbone.modules())

    def train(self, mode: bool = True) -> Any:
        nn.Module.train(self, mode)
        for layer in self._frozen_layers():
            layer.training = False
        return self

    def forward(self, images: Tensor, **more: Any) -> Any:
        return self.net(grey_as_rgb(images), **more)

    def allow_boxes(self, count: int) -> None:
        log.warning(
            f"Some images have over 100 objects, and this model gives at most {self.net.config.num_queries}."
        )

    def compute_losses(self, batch: Batch) -> dict[str, Tensor]:
        images = batch.images
        is_real = np.zeros((len(images), *images.shape[2:]), np.int64)
        labels = []
        for own, target, place in zip(is_real, batch.targets, batch.placements, strict=True):
            own[: place.shape[0], : place.shape[1]] = 1
            corners = on_device(target.boxes / np.tile(np.array(place.shape[::-1], np.float32), 2), images)
            classes = on_device(np.take(self.outputs, target.labels), images)
            labels.append({"boxes": ops.box_convert(corners, "xyxy", "cxcywh"), "class_labels": classes})
        return {"matching": self(images, pixel_mask=on_device(is_real, images), labels=labels).loss}

    def _candidates(self, images: Tensor) -> Tensor:
        """With an output for "no object", a query names one class. Otherwise each class has its own score."""
        outputs = self(images)
        logits = outputs.logits.float()
        scores = logits.sigmoid()
        if logits.shape[2] > self.net.config.num_labels:
            scores = logits.softmax(2)[..., :-1]
            scores = scores * (scores == scores.amax(2, keepdim=True))
        x, y = (
            ops.box_convert(outputs.pred_boxes.float(), "cxcywh", "xyxy")
            .clamp(0, 1)
            .unflatten(2, (2, 2))
            .unbind(3)
        )
        boxes = torch.stack([x * images.shape[3], y * images.shape[2]], dim=3).flatten(2)
        return best_candidates(scores[..., self.outputs], boxes, logits.shape[1])

    def detect(self, images: Tensor, confidence: float, overlaps: Sequence[float]) -> list[list[Boxes]]:
        candidates = self._candidates(images).cpu()
        thin = partial(_thin_out, side=max(images.shape[2:]), confidence=confidence)
        return [[as_boxes(thin(own[None], overlap=overlap)) for own in candidates] for overlap in overlaps]

    def compute_maps(self, images: Tensor) -> list[Tensor]:
        heard: list[Any] = []
        with self.net.model.backbone.register_forward_hook(lambda _, inputs, maps: heard.append(maps)):
            self(images)
        return [maps for maps, _ in heard[0]]

    def _detect_all(self, images: Tensor, confidence: float, overlap: float) -> Tensor:
        # Their code takes the `len` of a batch, which would fix its size. Its `shape` does not.
        with patch.object(sys.modules[type(self.net).__module__], "len", _length, create=True):
            candidates = self._candidates(images)
        return _thin_out(candidates, max(images.shape[2:]), confidence, overlap)

    def for_export(self, confidence: float, overlap: float) -> nn.Module:
        return Computed(
            self, partial(TransformersDetector._detect_all, confidence=confidence, overlap=overlap)
        )


def _length(value: Any) -> int:
    return value.shape[0] if isinstance(value, Tensor) else len(value)


def _thin_out(candidates: Tensor, side: int, confidence: float, overlap: float) -> Tensor:
    images, count, _ = candidates.shape
    return thin_out(in_rows(candidates), images, confidence, overlap, side, count)[:, :7]


@contextmanager
def _library(name: str, fetches: bool = True) -> Iterator[Any]:
    require_extra("transformers", "transformers", "model=transformers")
    import transformers

    with building(name, fetches):
        yield transformers


def _read_weights(transformers: Any, name: str) -> dict[str, Tensor]:
    """The library's own report would list harmless keys at length."""
    level = transformers.logging.get_verbosity()
    transformers.logging.set_verbosity_error()
    try:
        net, report = transformers.AutoModelForObjectDetection.from_pretrained(name, output_loading_info=True)
    finally:
        transformers.logging.set_verbosity(level)
    if report["missing_keys"]:
        log.warning(
            f"{name} has no weights for {some(sorted(report['missing_keys']), 3)}, which start at random."
        )
    return net.state_dict()


def _spelling(name: str) -> str:
    letters = re.sub(r"[\s_-]", "", name.lower())
    return _SYNONYMS.get(letters, letters)


def _layers_by_class(net: nn.Module) -> list[Any]:
    layers = (
        (name, part) for name, part in net.named_modules() if isinstance(part, nn.Linear | nn.Embedding)
    )
    return [layer for name, layer in layers if _BY_CLASS.search(name)]


def _regrown(rows: Tensor, known: int, new: int, others: int) -> Tensor:
    """A new class starts as the mean of the known ones. The `others`, for "no object", stay the last."""
    return torch.cat(
        [rows[:known], rows[:known].mean(0).expand(new, *rows.shape[1:]), rows[len(rows) - others :]]
    )


def _add_classes(net: Any, count: int) -> None:
    known = net.config.num_labels
    for layer in _layers_by_class(net):
        for name, parameter in list(layer.named_parameters()):
            setattr(
                layer, name, nn.Parameter(_regrown(parameter.detach(), known, count, len(parameter) - known))
            )
        if isinstance(layer, nn.Embedding):
            layer.padding_idx = known + count
    net.config.id2label = net.config.id2label | {known + number: f"new {number}" for number in range(count)}
