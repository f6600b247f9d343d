"""An audit of a set: its near-duplicates, outliers and doubtful labels, all from a model's features."""

from dataclasses import dataclass, replace
from functools import cache

import numpy as np
import torch
from PIL import Image
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components
from torch import Tensor, nn

from visionrig.build.auto import cores_for_each_rank, decide_trainer, decide_workers
from visionrig.build.feeds import feed_of_whole
from visionrig.build.task import build_backbone
from visionrig.checks.settings import validate
from visionrig.config.request import Request
from visionrig.data.imageset import PARTS, ImageSet
from visionrig.data.subset import ranks_in_class
from visionrig.data.targets.labels import LABELS
from visionrig.distributed.ranks import Ranks
from visionrig.errors import UserError
from visionrig.models.logistic import fit_head
from visionrig.own_code.importing import Importer
from visionrig.randomness import Draws
from visionrig.system.console import log, progress_bar
from visionrig.system.threads import in_threads
from visionrig.tasks.features import FeatureTable
from visionrig.training.devices import move_to_device, torch_settings

_LEAST_IMAGES, _MOST_IMAGES = 10, 500_000
_NEIGHBOURS = 20
_PAIRS_AT_ONCE = 1 << 25
_CLOSE = 0.6  # A pair within this share of the usual distance between neighbours may be copies.
_SKETCH_SIDE = 24
_ALIKE = 0.9  # the least correlation between the sketches of two copies
_FENCE = 1.5  # Tukey's, in interquartile ranges
_FOLDS = 5
_ROUNDS = 2
_SURE = 0.9  # No class asks for more than this, however sure the model is of its own images.


@dataclass(frozen=True)
class Doubts:
    suggested: np.ndarray  # the likeliest class, which may be the label
    scores: np.ndarray  # 1 − the probability of the label
    flagged: np.ndarray
    agreement: float  # the share of images whose likeliest class is their label

    @classmethod
    def of(cls, chances: np.ndarray, labels: np.ndarray) -> "Doubts":
        """The most doubtful labels are flagged, as many as confident learning takes to be wrong.

        It is sure of an image if a class is at least as likely as it is, on average, in that class's own
        images. The share of wrong labels among those is taken to hold for all (Northcutt et al., 2021).
        """
        own = chances[np.arange(len(labels)), labels]
        suggested = chances.argmax(1)
        sizes = np.bincount(labels, minlength=chances.shape[1])
        usual = (np.bincount(labels, own, len(sizes)) / sizes.clip(min=1)).clip(max=_SURE)
        sure = chances.max(1) >= usual[suggested]
        count = round(len(labels) * np.count_nonzero(sure & (suggested != labels)) / max(1, sure.sum()))
        flagged = np.isin(np.arange(len(labels)), np.argsort(own, kind="stable")[:count])
        return cls(suggested, 1 - own, flagged & (suggested != labels), float(np.mean(suggested == labels)))


@dataclass(frozen=True)
class Audit:
    """Images are numbered by their place in `rows`, where the training images come last."""

    data: ImageSet
    rows: np.ndarray
    parts: np.ndarray
    features: Tensor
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
        data = feed.data
        trainer = config.trainer
        device = torch.device(trainer.device)
        _check_size(data)
        settings = decide_workers(config, feed, cores_for_each_rank(request, Ranks())).loader
        rows = np.concatenate([data.rows(part) for part in reversed(PARTS)])
        parts = np.repeat(PARTS[::-1], [data.counts[part] for part in reversed(PARTS)])
        if config.init_from is None and not config.model.arguments.get("pretrained"):
            log.warning(
                "The features of random weights say little. Use a pretrained model, or init_from=RUN."
            )
        with torch_settings(device, int(trainer.threads), trainer.deterministic):
            backbone = build_backbone(config, data.classes, feed.shape)
            model = move_to_device(backbone, device, channels_last=True)
            feed = replace(feed, settings=settings, device=device)
            features = FeatureTable(model.eval(), feed, np.unique(rows))[rows]
            neighbours = Neighbours.among(features, device)
            originals = neighbours.duplicates(data, rows)
            doubts = None
            if data.kind == LABELS and len(data.classes) > 1:
                groups = originals if data.groups is None else _join_groups(originals, data.groups[rows])
                train = parts == "train"
                labels = data.labels[rows[train]]
                doubts = judge_labels(features[train], labels, len(data.classes), groups[train])
    return Audit(data, rows, parts, features, originals, neighbours.outliers(), doubts)


def _join_groups(originals: np.ndarray, groups: np.ndarray) -> np.ndarray:
    """One number for all images that are linked, by being copies of each other or by sharing a group."""
    _, first, members = np.unique(groups, return_index=True, return_inverse=True)
    count = len(groups)
    return _first_linked(np.tile(np.arange(count), 2), np.append(originals, first[members]), count)


def _first_linked(ones: np.ndarray, others: np.ndarray, count: int) -> np.ndarray:
    """For each of `count` images, the first that a chain of these pairs leads to."""
    links = coo_array((np.ones(len(ones)), (ones, others)), (count, count))
    _, first, sets = np.unique(connected_components(links, False)[1], return_index=True, return_inverse=True)
    return first[sets]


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


@dataclass(frozen=True)
class Neighbours:
    places: np.ndarray  # [N, K], the nearest first
    distances: np.ndarray  # [N, K] of 1 − the cosine

    @classmethod
    def among(cls, features: Tensor, device: torch.device) -> "Neighbours":
        units = torch.nn.functional.normalize(features).to(device)
        step = max(1, _PAIRS_AT_ONCE // len(units))
        count = min(_NEIGHBOURS, len(units) - 1)
        found = []
        with progress_bar("Comparing images", len(units)) as advance:
            for start in range(0, len(units), step):
                cosines = units[start : start + step] @ units.T
                cosines.diagonal(start).fill_(-2)
                found.append([tensor.cpu() for tensor in cosines.topk(count)])
                advance(len(cosines))
        nearest, places = (torch.cat(pieces).numpy() for pieces in zip(*found, strict=True))
        return cls(places, (1 - nearest).clip(min=0))

    def outliers(self) -> np.ndarray:
        """The places of the images that are far from even their neighbours, the farthest first."""
        distances = self.distances.mean(1)
        low, high = np.quantile(distances, [0.25, 0.75])
        order = np.argsort(-distances, kind="stable")
        return order[distances[order] > high + _FENCE * (high - low)]

    def duplicates(self, data: ImageSet, rows: np.ndarray) -> np.ndarray:
        """For each of these rows, the place of the first that shows the same picture, or else its own.

        The features propose pairs that are unusually close, and the pixels must then agree.
        """
        usual = np.median(self.distances[:, -1])
        ones, ranks = np.nonzero(self.distances <= _CLOSE * usual)
        pairs = np.unique(np.sort([ones, self.places[ones, ranks]], axis=0), axis=1)
        sketch = cache(lambda place: _sketch(data.thumbnail(int(rows[place]))))

        def agree(number: int) -> bool:
            one, other = map(sketch, pairs[:, number].tolist())
            likeness = max((one * other).sum(), (one * other[:, ::-1]).sum())
            return likeness >= _ALIKE or np.array_equal(one, other)

        ones, others = pairs[:, np.fromiter(in_threads("Checking close pairs", agree, pairs.shape[1]), bool)]
        return _first_linked(ones, others, len(rows))


def _sketch(image: Image.Image) -> np.ndarray:
    """The edges of a small grey copy, with a length of 1. Unlike pixels, edges ignore a shared backdrop."""
    grey = np.asarray(image.convert("F").resize((_SKETCH_SIDE, _SKETCH_SIDE), Image.Resampling.BICUBIC))
    edges = 4 * grey[1:-1, 1:-1] - grey[:-2, 1:-1] - grey[2:, 1:-1] - grey[1:-1, :-2] - grey[1:-1, 2:]
    return edges / max(float(np.linalg.norm(edges)), 1e-6)


def judge_labels(features: Tensor, labels: np.ndarray, classes: int, groups: np.ndarray) -> Doubts:
    """By logistic regression over folds. A second round learns only from labels that the first agrees with.

    Images with one number in `groups` share a fold, or a copy would vouch for its own wrong label.
    """
    _, first, members = np.unique(groups, return_index=True, return_inverse=True)
    folds = ((ranks_in_class(labels[first], Draws.of("audit"))[0] + labels[first]) % _FOLDS)[members]
    trusted = np.ones(len(labels), bool)
    chances = np.full((len(labels), classes), 1 / classes, np.float32)
    head = nn.Linear(features.shape[1], classes)
    targets = torch.from_numpy(labels)
    features = nn.functional.normalize(features)
    with progress_bar("Judging labels", _ROUNDS * _FOLDS) as advance:
        for _ in range(_ROUNDS):
            for fold in range(_FOLDS):
                # A class that has no trusted image outside this fold is learnt from its other images.
                is_taught = np.isin(labels, labels[trusted & (folds != fold)])
                if (learnt := (trusted | ~is_taught) & (folds != fold)).any():
                    # A strong decay keeps wrong labels from being learnt. The weights shield rare classes.
                    weights = 1 / targets[learnt].bincount(minlength=classes).clamp(min=1)
                    fit_head(head, features[learnt], targets[learnt], 1 / classes, class_weights=weights)
                    chances[folds == fold] = head(features[folds == fold]).softmax(1).detach().numpy()
                advance(1)
            trusted = chances.argmax(1) == labels
    found = Doubts.of(chances, labels)
    # A class whose images all lie in one fold is unknown to the model that judges them.
    judged = np.array([len(set(folds[labels == label])) > 1 for label in range(classes)])[labels]
    return replace(found, flagged=found.flagged & judged)
