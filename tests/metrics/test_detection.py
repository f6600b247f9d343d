from dataclasses import replace

import numpy as np
import pytest
from objects import as_coco, cocos_precisions, instances_of

from visionrig.data.targets.boxes import Boxes
from visionrig.data.targets.instances import Instances
from visionrig.data.targets.poses import Poses, Skeleton
from visionrig.metrics.detection import (
    IGNORED,
    RIGHT,
    SIZES,
    WRONG,
    Measure,
    best_confidence,
)
from visionrig.metrics.object_errors import Errors
from visionrig.metrics.overlaps import mask_overlaps
from visionrig.tasks.keypoints import keypoint_measure

CLASSES = 3  # The last has guesses, and no objects.


def scene(seed):
    """Whole pixels and few different scores give ties, and overlaps that lie exactly on a threshold."""
    rng = np.random.default_rng(seed)
    objects, guesses = rng.choice([0, 8, 8, 8]), rng.choice([0, 20, 20, 300])
    corners = rng.integers(0, 12, (8, 2))
    boxes = np.hstack([corners, corners + rng.integers(6, 14, (8, 2))]).astype(np.float32)
    truth = Boxes(boxes, rng.integers(2, size=8), crowds=rng.random(8) < 0.2)
    near = rng.integers(8, size=guesses)
    guessed = (boxes[near] + rng.integers(-2, 3, (guesses, 4))).astype(np.float32)
    labels = np.where(rng.random(guesses) < 0.1, 2, truth.labels[near])
    return truth.only(np.arange(objects)), Boxes(guessed, labels, rng.integers(1, 30, guesses) / 30)


def as_instances(boxes, seed):
    """Each mask is an ellipse in its box, with a hole."""
    ys, xs = np.mgrid[:30, :34] + 0.5
    left, top, right, bottom = boxes.boxes.T[..., None, None]
    radii = np.hypot((2 * xs - left - right) / (right - left), (2 * ys - top - bottom) / (bottom - top))
    masks = instances_of((radii < 1.1) & (radii > 0.2), boxes.labels).masks
    return Instances.of(boxes, masks, (30, 34))


def as_poses(boxes, seed):
    """A point lies at a fixed place in its box. Some objects lack some points, and some lack all."""
    rng, count = np.random.default_rng(seed), len(boxes.boxes)
    shares = np.array([[0.1, 0.2], [0.9, 0.5], [0.4, 0.8]])
    points = boxes.boxes[:, None, :2] + shares * (boxes.boxes[:, None, 2:] - boxes.boxes[:, None, :2])
    flags = rng.integers(3, size=(count, 3)) * (rng.random((count, 1)) < 0.8)
    flags = flags if boxes.scores is None else np.full((count, 3), 2)
    return Poses.of(boxes, points, flags, Skeleton("abc"), rng.uniform(40, 120, count))


SIGMAS = np.array([0.06, 0.1, 0.15])
KINDS = {
    "bbox": (lambda boxes, seed: boxes, Measure()),
    "segm": (as_instances, Measure(mask_overlaps)),
    "keypoints": (as_poses, keypoint_measure(SIGMAS)),
}


@pytest.mark.filterwarnings("ignore:invalid value", "ignore:divide by zero")
@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("seed", range(6))
def test_the_precisions_are_pycocotools(seed, kind):
    shape, measure = KINDS[kind]
    scenes = [[shape(boxes, n) for boxes in scene(n)] for n in range(10 * seed, 10 * seed + 6)]
    truths, guesses = zip(*scenes, strict=True)
    expected = cocos_precisions(as_coco(truths, CLASSES), as_coco(guesses, CLASSES), kind, SIGMAS)[..., 0]
    assert expected[0, :2].min() > 0
    found = measure.precisions_by_class(list(map(measure.match, truths, guesses)), CLASSES)
    np.testing.assert_allclose(found, expected)


@pytest.mark.parametrize("kind", KINDS)
def test_the_truth_scores_one(kind):
    shape, measure = KINDS[kind]
    truths = [shape(scene(seed)[0], seed) for seed in range(6)]
    images = [measure.match(own, replace(own, scores=1.0 * measure.counted(own))) for own in truths]
    np.testing.assert_allclose(measure.precisions_by_class(images, 2), 1)


@pytest.mark.parametrize("seed", range(3))
def test_the_precisions_by_size_are_pycocotools(seed):
    scenes = [
        [replace(own, boxes=own.boxes * (3 + n % 3 * 4)) for own in scene(n)]
        for n in range(9 * seed, 9 * seed + 9)
    ]
    truths, guesses = zip(*scenes, strict=True)
    expected = cocos_precisions(as_coco(truths, CLASSES), as_coco(guesses, CLASSES), "bbox")
    for number, sides in enumerate(SIZES.values(), start=1):
        images = [Measure().match(*pair, sides) for pair in scenes]
        np.testing.assert_allclose(Measure().precisions_by_class(images, CLASSES), expected[..., number])


def test_each_mistake_is_missed_false_or_misnamed():
    def row(*places):
        return np.float32([[20 * place, 0, 20 * place + 10, 10] for place in places])

    truth = Boxes(row(0, 1, 2, 3), np.array([0, 0, 1, 1]), crowds=np.array([False, False, False, True]))
    guesses = Boxes(row(0, 0, 1, 5), np.array([0, 0, 1, 1]), np.array([0.9, 0.8, 0.7, 0.6]))
    errors = Errors.of(truth, Measure().match(truth, guesses), Measure())
    assert errors.confusions(background=2).T.tolist() == [[0, 0], [0, 1], [2, 0], [2, 1], [1, 2]]
    assert errors.count == 4


def test_a_guess_inside_a_crowd_is_ignored_but_one_inside_a_difficult_object_is_wrong():
    whole, flag = np.float32([[0, 0, 100, 100]]), np.array([True])
    guesses = Boxes(np.float32([[0, 0, 99, 99], [10, 10, 20, 20]]), np.zeros(2, int), np.array([0.9, 0.8]))
    crowd, difficult = (
        Boxes(whole, np.zeros(1, int), crowds=flag),
        Boxes(whole, np.zeros(1, int), difficult=flag),
    )
    assert Measure().match(crowd, guesses).verdicts[0].tolist() == [IGNORED, IGNORED]
    assert Measure().match(difficult, guesses).verdicts[0].tolist() == [IGNORED, WRONG]


def test_no_other_confidence_has_a_higher_f1():
    rng = np.random.default_rng(0)
    scenes = [
        (truth, Boxes(found.boxes, found.labels, rng.random(len(found.boxes))))
        for truth, found in map(scene, range(8))
    ]

    def f1(confidence):
        images = [Measure().match(truth, found.only(found.scores > confidence)) for truth, found in scenes]
        right, wrong = (
            sum(np.sum(image.verdicts[0] == verdict) for image in images) for verdict in (RIGHT, WRONG)
        )
        return 2 * right / (right + wrong + sum(len(image.objects) for image in images))

    best = best_confidence([Measure().match(*pair) for pair in scenes])
    assert f1(best) >= max(map(f1, np.linspace(0, 1, 41)))


def test_300_perfect_boxes_in_one_image_score_one():
    corners = np.mgrid[0:400:20, 0:300:20].reshape(2, -1).T
    truth = Boxes(np.hstack([corners, corners + 14]).astype(np.float32), np.zeros(300, int))
    guesses = Boxes(truth.boxes, truth.labels, np.linspace(1, 0.5, 300))
    np.testing.assert_allclose(Measure().precisions_by_class([Measure().match(truth, guesses)], 1), 1)
