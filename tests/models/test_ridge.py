import numpy as np
import pytest
import torch
from sklearn.linear_model import Ridge
from torch.nn import functional

from visionrig.models.ridge import calibrate, fit_ridge


@pytest.mark.parametrize("noise", [0.01, 3])
def test_the_weights_and_the_held_out_outputs_are_scikit_learns(noise):
    rng = np.random.default_rng(0)
    features = rng.normal(size=(60, 8)) @ rng.normal(size=(8, 90))
    targets = features[:, :3] + noise * features.std() * rng.normal(size=(60, 3))
    features, targets = features - features.mean(0), targets - targets.mean(0)
    groups = np.arange(60) // 3
    weight, held_out, strength, _ = fit_ridge(*map(torch.tensor, (features, targets, groups)))
    assert (strength > 0.1) == (noise > 1)
    unit = np.square(features).sum(1).mean()
    with_bias = np.column_stack([features, np.full(60, np.sqrt(unit))])
    judge = Ridge(strength * unit, fit_intercept=False)
    np.testing.assert_allclose(weight, judge.fit(with_bias, targets).coef_[:, :-1], atol=1e-5)
    for fold in range(5):
        out = groups % 5 == fold
        expected = judge.fit(with_bias[~out], targets[~out]).predict(with_bias[out])
        np.testing.assert_allclose(held_out[out], expected, atol=1e-4)


def test_calibration_finds_the_factor_by_which_the_labels_were_drawn():
    generator = torch.Generator().manual_seed(0)
    outputs = torch.randn(4000, 3, generator=generator) / 4
    labels = torch.multinomial((8 * outputs).softmax(1), 1, generator=generator)[:, 0]
    factor, bias = calibrate(outputs, lambda logits: functional.cross_entropy(logits, labels))
    assert (float(factor), float(bias.abs().max())) == pytest.approx((8, 0), abs=0.4)
