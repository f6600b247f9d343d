"""Taking a part's scores apart into values whose spread shows how much each owes to these very images.

A metric that is a mean over images gives a value for each image, or for each patient if the set has groups.
Any other gives jackknife pseudo-values: it is scored again with each of 20 blocks of images left out.
"""

import math
from collections.abc import Iterator, Mapping, Sequence

import numpy as np
from torch import Tensor

from visionrig.data.hashes import sample_hashes
from visionrig.data.imageset import digest_of
from visionrig.data.loading.loader import Loader
from visionrig.runs.records import ScoredPart
from visionrig.system.console import log
from visionrig.tasks.task import Records, Task, select_samples
from visionrig.training.evaluation import chosen_score, own_records

BLOCKS = 20


def identify_samples(loaders: Sequence[Loader]) -> tuple[ScoredPart, np.ndarray]:
    """What was scored, and each sample's unit: the number of its group, or else one of its own.

    All runs that score the same samples number their units alike.
    """
    hashes = np.concatenate([sample_hashes(loader.data, loader.rows) for loader in loaders])
    units = np.argsort(np.argsort(hashes, kind="stable"))
    groups = loaders[0].data.groups
    if len(loaders) == 1 and groups is not None:
        members = np.unique(groups[loaders[0].rows], return_inverse=True)[1]
        firsts = np.full(members.max() + 1, len(units))
        np.minimum.at(firsts, members, units)
        units = np.argsort(np.argsort(firsts))[members]
    return ScoredPart(images=len(units), digest=digest_of(np.sort(hashes).astype("<i8"))[:16]), units


def per_image_results(
    task: Task, records: Records, scores: Mapping[str, float], units: np.ndarray
) -> dict[str, np.ndarray]:
    """For each metric, values whose mean is its score. One that cannot be taken apart is left out."""
    count = int(units.max()) + 1
    if count < 2:
        return {}
    own = own_records(records)
    results = {}
    for name, values in (own | task.per_image(own)).items():
        if name not in scores:
            continue
        values = values.double().numpy() if isinstance(values, Tensor) else values
        is_column = isinstance(values, np.ndarray) and values.shape == units.shape
        if is_column and math.isclose(values.mean(), scores[name], rel_tol=1e-5, abs_tol=1e-9):
            excess = np.bincount(units, values - scores[name]) * count / len(units)
            results[name] = values[np.argsort(units)] if count == len(units) else scores[name] + excess
    subsets = [np.flatnonzero(units % BLOCKS != block) for block in range(min(BLOCKS, count))]
    if scores.keys() - results.keys() - task.chosen_metrics.keys():
        results = _jackknife(scores, (task.score(select_samples(own, kept)) for kept in subsets)) | results
    for name in scores.keys() & task.chosen_metrics.keys():
        rescored = ({name: chosen_score(task, select_samples(records, kept), name)} for kept in subsets)
        results |= _jackknife(scores, rescored)
    return {name: results[name] for name in scores if name in results}


def _jackknife(scores: Mapping[str, float], rescored: Iterator[dict[str, float]]) -> dict[str, np.ndarray]:
    try:
        subsets = list(rescored)
    except Exception as error:  # A score that needs every image is no reason to lose a finished run.
        log.debug(f"A score cannot be computed on some of the images: {error!r}")
        return {}
    found = {name: np.array([subset.get(name, np.nan) for subset in subsets], float) for name in scores}
    return {
        name: scores[name] + (len(values) - 1) * (values.mean() - values)
        for name, values in found.items()
        if np.isfinite(values).all()
    }
