import numpy as np
import pytest
from pycocotools.cocoeval import COCOeval

from visionrig.data.targets.boxes import Boxes
from visionrig.metrics.detection import _as_coco
from visionrig.metrics.matching import IGNORED, RIGHT, WRONG, best_confidence, verdicts


def scene(seed):
    rng = np.random.default_rng(seed)
    corners = rng.uniform(0, 30, (8, 2))
    boxes = np.hstack([corners, corners + rng.uniform(10, 30, (8, 2))]).astype(np.float32)
    truth = Boxes(boxes, rng.integers(2, size=8), crowds=rng.random(8) < 0.2)
    near = rng.integers(8, size=20)
    guessed = (boxes[near] + rng.normal(0, 2, (20, 4))).astype(np.float32)
    return truth, Boxes(guessed, truth.labels[near], np.sort(rng.random(20))[::-1])


@pytest.mark.parametrize("seed", range(5))
def test_boxes_are_matched_as_pycocotools_matches_them(seed):
    truth, guess = scene(seed)
    judge, expected = COCOeval(_as_coco([truth], 2), _as_coco([guess], 2), "bbox"), np.full(20, WRONG)
    judge.params.areaRng = [[0, 1e10]]
    judge.evaluate()
    for each in filter(None, judge.evalImgs):
        found = np.where(each["dtIgnore"][0], IGNORED, np.where(each["dtMatches"][0], RIGHT, WRONG))
        expected[np.array(each["dtIds"], int) - 1] = found
    assert verdicts(truth, guess).tolist() == expected.tolist()


def test_no_other_confidence_has_a_higher_f1():
    truths, guesses = zip(*map(scene, range(5)), strict=True)

    def f1(confidence):
        kept = [each.only(each.scores > confidence) for each in guesses]
        found = np.concatenate(list(map(verdicts, truths, kept)))
        return (
            2
            * (found == RIGHT).sum()
            / ((found != IGNORED).sum() + sum((~each.crowds).sum() for each in truths))
        )

    assert f1(best_confidence(truths, guesses)) >= max(map(f1, np.linspace(0, 1, 101)))
