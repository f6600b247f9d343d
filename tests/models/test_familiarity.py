import numpy as np
import torch

from visionrig.models.familiarity import References


def features(count, seed):
    """Of 200 numbers, which vary mostly in 5 directions."""
    rng = np.random.default_rng(seed)
    directions = np.random.default_rng(0).normal(size=(5, 200))
    return torch.tensor(rng.normal(size=(count, 5)) @ directions + rng.normal(3, 0.2, (count, 200))).float()


def share_flagged(references, found):
    return float((references.strangeness(found) > 1).float().mean())


def test_few_of_the_same_kind_are_flagged_and_all_whose_features_do_not_go_together():
    references = References.of(features(300, 1), np.arange(300))
    assert share_flagged(references, features(2000, 2)) < 0.05
    shuffled = torch.from_numpy(np.random.default_rng(0).permuted(features(200, 3).numpy(), axis=0))
    assert share_flagged(references, shuffled) == 1


def test_copies_do_not_make_the_limit_too_tight():
    references = References.of(features(60, 1).repeat(5, 1), np.tile(np.arange(60), 5))
    assert share_flagged(references, features(2000, 2)) < 0.08


def test_too_few_or_equal_images_give_no_verdict():
    assert References.of(features(10, 1), np.arange(10)) is None
    assert References.of(torch.ones(50, 4), np.arange(50)) is None
