"""Named points, a box and a class for each object."""

from collections.abc import Sequence
from dataclasses import asdict, dataclass
from functools import partial
from operator import attrgetter
from typing import Any, Literal

import numpy as np
import torch
from pydantic import PositiveFloat
from torch import nn

from visionrig.augment.placement import Placement
from visionrig.data.loading.feed import Feed
from visionrig.data.targets.boxes import Boxes
from visionrig.data.targets.poses import Poses, Skeleton
from visionrig.errors import UserError, some
from visionrig.metrics.detection import Matches, Measure
from visionrig.metrics.overlaps import COCO_SIGMAS, keypoint_overlaps
from visionrig.ranges import Auto, Fraction
from visionrig.tasks.detection import Detection
from visionrig.tasks.needs import Needs
from visionrig.tasks.task import Records

_Monitor = Literal["keypoint_map", "keypoint_ap50", "pck", "map", "ap50"]
_MOST_GUESSES = 20  # COCO's limit for keypoints
_MOST_REACH = 2  # of a box's side
_NEAR = 0.1  # of a box's diagonal


@dataclass(eq=False, repr=False, kw_only=True)
class Keypoints(Detection):
    needs = Needs(targets="keypoints")
    only_feeds_model = True
    eval_settings = (*Detection.eval_settings, "sigmas")
    answer_name = "keypoints"

    confidence: Fraction | Auto = "auto"
    nms: Fraction = 0.5
    sigmas: PositiveFloat | Sequence[PositiveFloat] | None = None
    monitor: _Monitor = "keypoint_map"  # type: ignore[assignment]

    def __post_init__(self, model: nn.Module) -> None:
        super().__post_init__(model)
        self.skeleton = Skeleton(**self.facts["skeleton"])
        sigmas = _choose_sigmas(self.sigmas, self.skeleton)
        self.measures = {"keypoint_": keypoint_measure(sigmas), **self.measures}

    @staticmethod
    def study(feed: Feed) -> dict[str, Any]:
        """Which points each class has, and how far beyond their boxes the points lie, as a share of those."""
        data = feed.data
        first, *others = (data.targets[row] for row in data.rows("train").tolist())
        poses = first.joined(others)
        has_point = np.zeros((len(data.classes), len(poses.skeleton.names)), bool)
        np.logical_or.at(has_point, poses.labels, poses.flags > 0)
        starts, ends = poses.boxes[:, None, :2], poses.boxes[:, None, 2:]
        beyond = (np.maximum(starts - poses.points, poses.points - ends) / (ends - starts)).max(2)
        reach = np.percentile(np.append(beyond[poses.flags > 0], np.float64(0)), 99).clip(0, _MOST_REACH)
        return Detection.study(feed) | {
            "skeleton": asdict(poses.skeleton),
            "has_point": has_point.tolist(),
            "reach": round(float(reach), 2),
        }

    def _in_original(self, found: Any, place: Placement) -> Boxes:
        points = place.points_back(found.details[..., :2]).clip(0, place.size[::-1]).astype(np.float32)
        poses = Poses.guessed(found.bare(), points, found.details[..., 2], self.skeleton)
        return super()._in_original(poses, place)

    def assess(self, outputs: Sequence[Boxes], targets: Sequence[Any]) -> Records:
        self._check_points(targets[0].skeleton)
        records = super().assess(outputs, targets)
        return records | {"near": torch.tensor(list(map(_count_near, targets, records["matches"])))}

    def _check_points(self, other: Skeleton) -> None:
        own = self.skeleton
        are_named = own.is_named and other.is_named
        if len(own.names) != len(other.names) or (are_named and own.names != other.names):
            raise UserError(
                f"The run has the {len(own.names)} keypoints {some(own.names)}, "
                f"and the set has the {len(other.names)} keypoints {some(other.names)}."
            )

    def score(self, records: Records) -> dict[str, float]:
        scores = super().score(records)
        near, placed = records["near"].sum(0).tolist()
        return scores | {"pck": near / placed}

    def export_notes(self) -> dict[str, Any]:
        return super().export_notes() | {"keypoints": self.skeleton.names, "skeleton": asdict(self.skeleton)}


def _choose_sigmas(given: float | Sequence[float] | None, skeleton: Skeleton) -> np.ndarray:
    count = len(skeleton.names)
    if given is None:
        may_be_ankle = not skeleton.is_named or "ankle" in skeleton.names[-1].lower()
        is_person = count == len(COCO_SIGMAS) and may_be_ankle
        return COCO_SIGMAS if is_person else np.full(count, COCO_SIGMAS.mean().round(3))
    if np.size(given) not in (1, count):
        raise UserError(f"task.sigmas has {np.size(given)} values, and the set has {count} keypoints.")
    return np.resize(given, count)


def keypoint_measure(sigmas: np.ndarray) -> Measure:
    return Measure(partial(keypoint_overlaps, sigmas), _MOST_GUESSES, attrgetter("are_bare"))


def _count_near(truth: Poses, matches: Matches) -> tuple[int, int]:
    """How many of the true points have their guess near them, and how many there are.

    An object's guess is the one that has found its box. If none has, all its points are missed.
    """
    guesses: Any = matches.guesses.only(matches.partners >= 0)
    partners = matches.partners[matches.partners >= 0]
    is_placed = (truth.flags > 0) & ~truth.ignored[:, None]
    diagonals = np.linalg.norm(truth.boxes[:, 2:] - truth.boxes[:, :2], axis=1)
    distances = np.linalg.norm(guesses.points - truth.points[partners], axis=2)
    is_near = distances <= _NEAR * diagonals[partners, None]
    return int((is_near & is_placed[partners]).sum()), int(is_placed.sum())
