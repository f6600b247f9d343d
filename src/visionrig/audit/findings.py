"""An audit of a set: from its config to what is found in each image."""

from dataclasses import dataclass, replace

import numpy as np
import torch
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components

from visionrig.audit.labels import Doubts, doubts
from visionrig.audit.neighbours import Neighbours
from visionrig.build.auto import cores_for_each_rank, decide_trainer, decide_workers
from visionrig.build.feeds import feed_of_whole
from visionrig.build.task import build_backbone
from visionrig.checks.settings import validate
from visionrig.config.request import Request
from visionrig.data.imageset import PARTS, ImageSet
from visionrig.data.targets.labels import LABELS
from visionrig.distributed.ranks import Ranks
from visionrig.errors import UserError
from visionrig.own_code.importing import Importer
from visionrig.system.console import log
from visionrig.tasks.features import FeatureTable
from visionrig.training.devices import configured, placed

_LEAST_IMAGES, _MOST_IMAGES = 10, 500_000


@dataclass(frozen=True)
class Audit:
    """Images are numbered by their place in `rows`, where the training images come last."""

    data: ImageSet
    rows: np.ndarray
    parts: np.ndarray
    features: torch.Tensor
    originals: np.ndarray  # for each image, the first that shows the same picture
    outliers: np.ndarray
    doubts: Doubts | None  # of the training images, if each has one label

    @property
    def training(self) -> np.ndarray:
        return np.flatnonzero(self.parts == "train")


def audit(request: Request) -> Audit:
    with Importer(request.code).active():
        validate(request.config)
        config, feed = feed_of_whole(decide_trainer(request, Ranks()))
        data, trainer, device = feed.data, config.trainer, torch.device(config.trainer.device)
        _check_size(data)
        settings = decide_workers(config, feed, cores_for_each_rank(request, Ranks())).loader
        rows = np.concatenate([data.rows(part) for part in reversed(PARTS)])
        parts = np.repeat(PARTS[::-1], [data.counts[part] for part in reversed(PARTS)])
        if config.init_from is None and not config.model.arguments.get("pretrained"):
            log.warning(
                "The features of random weights say little. Use a pretrained model, or init_from=RUN."
            )
        with configured(device, int(trainer.threads), trainer.deterministic):
            model = placed(build_backbone(config, data.classes, feed.shape), device, channels_last=True)
            feed = replace(feed, settings=settings, device=device)
            features = FeatureTable(model.eval(), feed, np.unique(rows))[rows]
            neighbours = Neighbours.among(features, device)
            originals, found, training = neighbours.duplicates(data, rows), None, parts == "train"
            if data.kind == LABELS and len(data.classes) > 1:
                groups = originals if data.groups is None else _joined(originals, data.groups[rows])
                found = doubts(
                    features[training], data.labels[rows[training]], len(data.classes), groups[training]
                )
    return Audit(data, rows, parts, features, originals, neighbours.outliers(), found)


def _joined(originals: np.ndarray, groups: np.ndarray) -> np.ndarray:
    """One number for all images that are linked, by being copies of each other or by sharing a group."""
    _, first, members = np.unique(groups, return_index=True, return_inverse=True)
    count = len(groups)
    links = np.tile(np.arange(count), 2), np.append(originals, first[members])
    return connected_components(coo_array((np.ones(2 * count), links), (count, count)), directed=False)[1]


def _check_size(data: ImageSet) -> None:
    if data.counts["train"] < _LEAST_IMAGES:
        raise UserError(
            f"An audit needs {_LEAST_IMAGES} training images, and the set has {data.counts['train']}."
        )
    if (count := sum(data.counts.values())) > _MOST_IMAGES:
        raise UserError(
            f"An audit compares all pairs, and takes up to {_MOST_IMAGES:,} images. The set has {count:,}. "
            "Audit a part of it with dataset.classes or dataset.max_images."
        )
