"""Taking a part's scores apart into values whose spread shows how much each owes to these very images.

A metric that is a mean over images gives a value for each image, or for each patient if the set has groups.
Any other gives jackknife pseudo-values: it is scored again with each of 20 blocks of images left out.
"""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np
from torch import Tensor

from visionrig.data.copies import sample_hashes
from visionrig.data.imageset import digest_of
from visionrig.data.loading.loader import Loader
from visionrig.system.console import log
from visionrig.tasks.task import Records, Task, subset
from visionrig.training.evaluation import chosen_score, own_records

BLOCKS = 20


@dataclass(frozen=True)
class Scored:
    """The samples of a part. All runs that score the same ones number their units alike."""

    digest: str
    units: np.ndarray  # for each sample, the number of its group, or else one of its own

    @classmethod
    def by(cls, loaders: Sequence[Loader]) -> "Scored":
        hashes = np.concatenate([sample_hashes(each.data, each.rows) for each in loaders])
        places = np.argsort(np.argsort(hashes, kind="stable"))
        if len(loaders) == 1 and (groups := loaders[0].data.groups) is not None:
            members = np.unique(groups[loaders[0].rows], return_inverse=True)[1]
            firsts = np.full(members.max() + 1, len(places))
            np.minimum.at(firsts, members, places)
            places = np.argsort(np.argsort(firsts))[members]
        return cls(digest_of(np.sort(hashes).astype("<i8"))[:16], places)


def per_image_results(
    task: Task, records: Records, scores: Mapping[str, float], units: np.ndarray
) -> dict[str, np.ndarray]:
    """For each metric, values whose mean is its score. One that cannot be taken apart is left out."""
    if (count := int(units.max()) + 1) < 2:
        return {}
    own, results = own_records(records), {}
    for name, values in (own | task.per_image(own)).items():
        values = values.double().numpy() if isinstance(values, Tensor) else values
        is_column = name in scores and isinstance(values, np.ndarray) and values.shape == units.shape
        if is_column and math.isclose(values.mean(), scores[name], rel_tol=1e-5, abs_tol=1e-9):
            excess = np.bincount(units, values - scores[name]) * count / len(units)
            results[name] = values[np.argsort(units)] if count == len(units) else scores[name] + excess
    kept = [np.flatnonzero(units % BLOCKS != block) for block in range(min(BLOCKS, count))]
    if scores.keys() - results.keys() - task.chosen_metrics.keys():
        results = _jackknife(scores, partial(task.scores_of_subsets, own, kept)) | results
    for name in scores.keys() & task.chosen_metrics.keys():
        results |= _jackknife(scores, partial(_chosen_scores, task, records, name, kept))
    return {name: results[name] for name in scores if name in results}


def _chosen_scores(
    task: Task, records: Records, name: str, kept: Sequence[np.ndarray]
) -> list[dict[str, float]]:
    return [{name: chosen_score(task, subset(records, each), name)} for each in kept]


def _jackknife(
    scores: Mapping[str, float], rescore: Callable[[], list[dict[str, float]]]
) -> dict[str, np.ndarray]:
    try:
        partial_scores = rescore()
    except Exception as error:  # A score that needs every image is no reason to lose a finished run.
        log.debug(f"A score cannot be computed on some of the images: {error!r}")
        return {}
    found = {name: np.array([each.get(name, np.nan) for each in partial_scores], float) for name in scores}
    return {
        name: scores[name] + (len(values) - 1) * (values.mean() - values)
        for name, values in found.items()
        if np.isfinite(values).all()
    }
