"""What a head on a vision transformer learns from the training images before its first step."""

import copy
import math
from functools import partial

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from visionrig.augment.tensors import to_device
from visionrig.data.imageset import ImageSet
from visionrig.data.loading.feed import Feed
from visionrig.data.subset import ranks_in_class
from visionrig.data.targets.label_sets import LABEL_SETS
from visionrig.data.targets.labels import LABELS
from visionrig.data.targets.numbers import NUMBERS
from visionrig.losses.chosen import supervised_values
from visionrig.models.evaluating import evaluating
from visionrig.models.ridge import RidgeFit, calibrate, fit_ridge
from visionrig.models.vit import PATCH, VitBackbone
from visionrig.models.vit_classifier import VitClassifier
from visionrig.randomness import Draws
from visionrig.system.console import log
from visionrig.tasks.features import FeatureTable
from visionrig.tasks.multilabel import without_unknown
from visionrig.tasks.task import Task

_TURNED = 16  # images
_UPRIGHT_RATIO = 3  # It is about 2 for microscopy and aerial photos, and 4 to 11 for everyday ones.
_EDGE_WEIGHTS = 0.25, 1.0, 4.0
_MOST_TRIED = 1000  # images, on which one of those is chosen
_MOST_FITTED = 3000  # images, as the fit takes their number cubed. Training goes on from there with all.


def have_an_upright(backbone: VitBackbone, feed: Feed) -> bool:
    """Whether the training images look much stranger to the backbone upside down than mirrored."""
    rows = feed.data.rows("train")
    loader = feed.evaluation(rows[:: math.ceil(len(rows) / _TURNED)])
    thumbnails = [functional.adaptive_avg_pool2d(batch.images.cpu(), 8 * PATCH) for batch in loader.batches()]
    images = to_device(torch.cat(thumbnails), feed.device)
    with evaluating():
        own, upside_down, mirrored = (
            backbone(images.flip(axes))[0][:, -backbone.width :].cpu() for axes in ([], [2], [3])
        )
    ratios = (own - upside_down).square().sum(1) / (own - mirrored).square().sum(1).clamp(min=1e-6)
    return bool(ratios.median() > _UPRIGHT_RATIO)


def fit_first_head(task: Task, model: VitClassifier, table: FeatureTable) -> None:
    """Ridge regression, whose outputs are then scaled and shifted to fit the task's loss."""
    data = table.feed.data
    rows = _fitted_rows(data)
    true = data.kind.collate(data, rows)
    if data.kind == NUMBERS:  # as the task standardises them
        numbers = data.targets[data.rows("train")]
        true = ((true - torch.tensor(numbers.mean(0))) / torch.tensor(numbers.std(0))).float()
    goals = functional.one_hot(true, len(data.classes)).float() if data.kind == LABELS else true
    centre = goals.nanmean(0).nan_to_num()
    goals = (goals - centre).nan_to_num()
    groups = torch.from_numpy(rows if data.families is None else data.families[rows])

    def fit(edge_weight: float, every: int = 1) -> RidgeFit:
        features = table[rows[::every]]
        model.standardize_by(features, edge_weight)
        standardized = (features - model.mean.cpu()) * model.scale.cpu()
        return fit_ridge(standardized, goals[::every], groups[::every])

    edge_weight = min(_EDGE_WEIGHTS, key=lambda weight: fit(weight, math.ceil(len(rows) / _MOST_TRIED)).error)
    weight, held_out, strength, _ = fit(edge_weight)
    log.info(
        f"head: ridge regression on {len(rows):,} images. "
        f"Cross-validation chose a strength of {strength}, and a weight of {edge_weight} for edges."
    )

    factor, bias = torch.ones(()), centre
    if data.kind == LABEL_SETS:
        factor, bias = calibrate(held_out, partial(_tag_entropy, true=true))
    if data.kind == LABELS:
        chosen = copy.deepcopy(task.chosen_loss).cpu() if task.chosen_loss else None
        loss = partial(supervised_values, chosen=chosen, label_smoothing=getattr(task, "label_smoothing", 0))
        factor, bias = calibrate(held_out, lambda logits: loss(logits, true)["loss"])
        bias += _prior_shift(table.feed, rows)
    with torch.no_grad():
        model.head.weight.copy_(weight * factor)
        model.head.bias.copy_(bias)


def _fitted_rows(data: ImageSet) -> np.ndarray:
    """Each class gets an equal share, as far as it has the images."""
    rows = np.unique(data.rows("train"))
    ranks = ranks_in_class(data.labels[rows], Draws.of("head"))[0]
    return np.sort(rows[np.argsort(ranks, kind="stable")[:_MOST_FITTED]])


def _prior_shift(feed: Feed, fitted: np.ndarray) -> Tensor:
    """What turns logits for the classes' shares among these rows into those for their shares in training."""
    own, trained = (
        np.bincount(feed.data.labels[rows], minlength=len(feed.data.classes)).clip(min=1)
        for rows in (fitted, feed.data.rows("train"))
    )
    return torch.tensor(np.log((1 if feed.settings.balanced else trained) / own)).float()


def _tag_entropy(logits: Tensor, true: Tensor) -> Tensor:
    return functional.binary_cross_entropy_with_logits(*without_unknown(logits, true)) * true.shape[1]
