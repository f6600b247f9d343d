"""The best of a search's runs, and whether an ensemble is clearly better. Only validation is looked at."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from visionrig.inference.ensemble import join
from visionrig.inference.joint_scoring import JOINT, assess_jointly, find_sources
from visionrig.inference.scoring import prepare_scoring, settings_of
from visionrig.lifecycle.stored_run import StoredRun
from visionrig.models.evaluating import evaluating
from visionrig.runs.folder import RunFolder
from visionrig.runs.outputs import read_outputs
from visionrig.runs.per_image import read_per_image
from visionrig.training.evaluation import score
from visionrig.training.per_image import identify_samples, per_image_results

MOST_MEMBERS = 4
_BEHIND = 3.0  # standard errors, by which a run that is no member is behind the best
_CLEAR = 0.675  # standard errors, at which the odds are 3 to 1
_LUCK = 1.5  # standard errors, by which the best of a few runs may lead only because it was picked


@dataclass(frozen=True)
class Merit:
    """Higher is better. For labels it is the log-likelihood, which is less noisy than the accuracy."""

    folder: RunFolder
    value: float
    per_image: np.ndarray | None  # whose mean it is

    @classmethod
    def of(cls, folder: RunFolder) -> "Merit":
        result = folder.result()
        if result.monitor.metric == "top1" and (kept := read_outputs(folder).get("val")):
            values = kept.outputs[np.arange(len(kept.targets)), kept.targets].astype(float)
            return cls(folder, values.mean(), values)
        sign = 1 if result.monitor.higher_is_better else -1
        shares = read_per_image(folder, result.monitor.key)
        per_image = None if shares is None else sign * shares.astype(float)
        return cls(folder, sign * result.metrics[result.monitor.key], per_image)


def rank(folders: Sequence[RunFolder]) -> list[Merit]:
    """The best first, and of equals the earlier."""
    return sorted(map(Merit.of, folders), key=lambda merit: -merit.value)


def find_members(ranked: Sequence[Merit]) -> list[Merit]:
    """Those that might help the best."""
    best = ranked[0]
    near = (other for other in ranked[1:] if _lead(best.per_image, other.per_image) < _BEHIND)
    return [best, *near][:MOST_MEMBERS]


def _lead(values: np.ndarray | None, others: np.ndarray | None) -> float:
    """In standard errors, of values for the same images."""
    if values is None or others is None or len(values) < 2:
        return 0.0
    gaps = values - others
    return float(gaps.mean() / max(gaps.std(ddof=1) / math.sqrt(len(gaps)), 1e-12))


def try_ensemble(members: Sequence[Merit], default: Merit) -> tuple[float, bool]:
    """Its validation score, and whether it is clearly ahead of the default and near the best."""
    prepared = [prepare_scoring(StoredRun.open(merit.folder.path, trust_code=True), ()) for merit in members]
    best, read_feed = prepared[0]
    monitor = best.run.result.monitor
    task = join([member for member, _ in prepared], scoring=True)
    sources = [find_sources(*scoring, uses_kept=True)["val"] for scoring in prepared]
    with best.run.importer.active(), settings_of(best), evaluating():
        _, records = assess_jointly(task, sources, "val")
        records.pop(JOINT, None)
        scores = score(task, records)
        if monitor.metric == "top1":
            values = -records["loss"].double().numpy()
        else:
            _, units = identify_samples(task.evaluation(read_feed(), "val"))
            shares = per_image_results(task, records, scores, units).get(monitor.metric)
            values = None if shares is None else shares * (1 if monitor.higher_is_better else -1)
    is_clear = _lead(values, default.per_image) > _CLEAR and _lead(members[0].per_image, values) < _LUCK
    return scores[monitor.metric], is_clear
