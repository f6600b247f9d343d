"""An audit of a set: its copies and, from a model's features, its outliers and doubtful labels."""

from dataclasses import dataclass, replace

import numpy as np
import torch
from torch import Tensor, nn

from visionrig.build.auto import cores_for_each_rank, decide_trainer, decide_workers
from visionrig.build.feeds import feed_of_whole
from visionrig.build.task import build_backbone
from visionrig.checks.settings import validate
from visionrig.config.request import Request
from visionrig.data.copies.finding import find_copies
from visionrig.data.copies.links import first_equal, join
from visionrig.data.imageset import PARTS, ImageSet
from visionrig.data.loading.feed import Feed
from visionrig.data.subset import ranks_in_class
from visionrig.data.targets.labels import LABELS
from visionrig.distributed.ranks import Ranks
from visionrig.errors import UserError
from visionrig.models.logistic import fit_head
from visionrig.models.vit_classifier import VitClassifier
from visionrig.own_code.importing import Importer
from visionrig.randomness import Draws
from visionrig.system.console import log, progress_bar
from visionrig.system.processes import release_freed_memory
from visionrig.tasks.features import FeatureTable
from visionrig.tasks.frozen_vit import EncodedTable
from visionrig.training.devices import move_to_device, torch_settings

_LEAST_IMAGES, _MOST_IMAGES = 10, 500_000
_NARROW = 1024  # features
_NEIGHBOURS, _LEAST_NEIGHBOURS = 20, 2
_MOST_COMPARED = 50_000
_PAIRS_AT_ONCE = 1 << 23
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
            features = _compute_features(model.eval(), feed, rows, trainer.precision)
            release_freed_memory()
            outliers = find_outliers(features, device)
            originals = first_equal(find_copies(data).originals[rows])
            doubts = None
            if data.kind == LABELS and len(data.classes) > 1:
                groups = originals if data.groups is None else join(data.groups[rows], originals)
                train = slice(-data.counts["train"], None)
                labels = data.labels[rows[train]]
                doubts = judge_labels(features[train], labels, len(data.classes), groups[train])
    return Audit(data, rows, parts, features, originals, outliers, doubts)


def _check_size(data: ImageSet) -> None:
    if data.counts["train"] < _LEAST_IMAGES:
        raise UserError(
            f"An audit needs {_LEAST_IMAGES} training images, and the set has {data.counts['train']}."
        )
    if (count := sum(data.counts.values())) > _MOST_IMAGES:
        raise UserError(
            f"An audit holds all features in memory, and takes up to {_MOST_IMAGES:,} images. "
            f"The set has {count:,}. Audit a part of it with dataset.classes or dataset.max_images."
        )


def _compute_features(model: nn.Module, feed: Feed, rows: np.ndarray, precision: str) -> Tensor:
    """A random projection keeps the distances between very wide features, in a fraction of their memory."""
    table: FeatureTable
    if isinstance(model, VitClassifier) and not model.is_fitted:
        table = EncodedTable(model, feed, np.unique(rows), precision)  # the precision of its training
    else:
        table = FeatureTable(model, feed, np.unique(rows))
    width = table.array.shape[1]
    projection = None
    if width > 2 * _NARROW:
        projection = torch.randn(width, _NARROW, generator=torch.Generator().manual_seed(0))
    features = torch.empty(len(rows), width if projection is None else _NARROW)
    places = np.searchsorted(table.rows, rows)
    for start in range(0, len(rows), _NARROW):
        some = torch.from_numpy(table.read(places[start : start + _NARROW]))
        features[start : start + _NARROW] = some if projection is None else some @ projection
    return features


def _unit_rows(features: Tensor, chosen: Tensor | np.ndarray) -> Tensor:
    """A single copy of them, each with a length of 1."""
    rows = features[chosen]
    return nn.functional.normalize(rows, out=rows)


def find_outliers(features: Tensor, device: torch.device) -> np.ndarray:
    """The places of the images that are far from even their neighbours, the farthest first.

    In a large set the neighbours are sought among a sample, so the time grows only as the set does.
    """
    count = len(features)
    sample = torch.from_numpy(np.sort(Draws.of("outliers").permutation(count)[:_MOST_COMPARED]))
    known = _unit_rows(features, sample).to(device)
    neighbours = min(max(_LEAST_NEIGHBOURS, _NEIGHBOURS * len(sample) // count), count - 1)
    step = max(1, _PAIRS_AT_ONCE // len(sample))
    distances = np.empty(count, np.float32)
    with progress_bar("Looking for outliers", count) as advance:
        for start in range(0, count, step):
            cosines = nn.functional.normalize(features[start : start + step].to(device)) @ known.T
            nearest = cosines.topk(neighbours + 1).values.cpu().numpy()
            # An image of the sample is its own nearest.
            is_known = np.isin(np.arange(start, start + len(nearest)), sample.numpy())
            others = np.where(is_known[:, None], nearest[:, 1:], nearest[:, :-1])
            distances[start : start + step] = (1 - others).clip(min=0).mean(1)
            advance(len(nearest))
    low, high = np.quantile(distances, [0.25, 0.75])
    order = np.argsort(-distances, kind="stable")
    return order[distances[order] > high + _FENCE * (high - low)]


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
    with progress_bar("Judging labels", _ROUNDS * _FOLDS) as advance:
        for _ in range(_ROUNDS):
            for fold in range(_FOLDS):
                # A class that has no trusted image outside this fold is learnt from its other images.
                is_taught = np.isin(labels, labels[trusted & (folds != fold)])
                if (learnt := (trusted | ~is_taught) & (folds != fold)).any():
                    # A strong decay keeps wrong labels from being learnt. The weights shield rare classes.
                    weights = 1 / targets[learnt].bincount(minlength=classes).clamp(min=1)
                    decay = 1 / classes
                    fit_head(
                        head, _unit_rows(features, learnt), targets[learnt], decay, class_weights=weights
                    )
                    logits = head(_unit_rows(features, folds == fold))
                    chances[folds == fold] = logits.softmax(1).detach().numpy()
                advance(1)
            trusted = chances.argmax(1) == labels
    found = Doubts.of(chances, labels)
    # A class whose images all lie in one fold is unknown to the model that judges them.
    judged = np.array([len(set(folds[labels == label])) > 1 for label in range(classes)])[labels]
    return replace(found, flagged=found.flagged & judged)
