"""How well each guess fits each true object, from 0 to 1, as COCO measures it: [guesses, objects]."""

import numpy as np
from pycocotools import mask as coco

from visionrig.data.targets.boxes import Boxes
from visionrig.data.targets.instances import Instances
from visionrig.data.targets.poses import Poses

# How far the people who labelled COCO's 17 keypoints differed, as a share of a person's size.
COCO_SIGMAS = np.array([26, 25, 25, 35, 35, 79, 79, 72, 72, 62, 62, 107, 107, 87, 87, 89, 89]) / 1000


def box_overlaps(truth: Boxes, guesses: Boxes) -> np.ndarray:
    """With a crowd, only the share of the guess that lies in it counts."""

    def area(starts: np.ndarray, ends: np.ndarray) -> np.ndarray:
        return (ends - starts).clip(min=0).prod(2)

    ours, theirs = guesses.boxes[:, None].astype(float), truth.boxes[None].astype(float)
    shared = area(np.maximum(ours, theirs)[..., :2], np.minimum(ours, theirs)[..., 2:])
    own = area(ours[..., :2], ours[..., 2:])
    union = own + area(theirs[..., :2], theirs[..., 2:]) - shared
    whole = union if truth.crowds is None else np.where(truth.crowds, own, union)
    return shared / whole.clip(min=1e-30)


def mask_overlaps(truth: Instances, guesses: Instances) -> np.ndarray:
    crowds = np.zeros(len(truth.masks), bool) if truth.crowds is None else truth.crowds
    overlaps = coco.iou(guesses.run_lengths, truth.run_lengths, crowds.tolist())
    return np.reshape(overlaps, (len(guesses.masks), len(truth.masks)))


def keypoint_overlaps(sigmas: np.ndarray, truth: Poses, guesses: Poses) -> np.ndarray:
    """The object keypoint similarity. An object without any points takes those in or near its box."""
    ours = guesses.points[:, None].astype(float)
    is_bare = truth.are_bare
    starts, ends = np.split(truth.boxes.reshape(-1, 2, 2).astype(float), 2, axis=1)
    nearest = np.where(is_bare[:, None, None], ours.clip(2 * starts - ends, 2 * ends - starts), truth.points)
    errors = np.square(ours - nearest).sum(3) / (8 * sigmas**2 * (np.asarray(truth.areas)[:, None] + 1e-16))
    counts = (truth.flags > 0) | is_bare[:, None]
    return (np.exp(-errors) * counts).sum(2) / counts.sum(1)
