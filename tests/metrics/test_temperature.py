import pytest
import torch

from visionrig.metrics.temperature import fit_temperature


@pytest.mark.parametrize(("temperature", "classes"), [(0.4, 2), (1, 10), (3, 50)])
def test_it_finds_the_temperature_at_which_the_labels_were_drawn(temperature, classes):
    generator = torch.Generator().manual_seed(0)
    logits = 3 * torch.randn(8000, classes, generator=generator)
    labels = torch.multinomial(logits.softmax(1), 1, generator=generator)[:, 0]
    assert fit_temperature(temperature * logits, labels) == pytest.approx(temperature, rel=0.06)


def test_a_few_right_answers_do_not_make_it_certain():
    logits = torch.tensor([[1.0, 0]] * 5)
    assert (logits / fit_temperature(logits, torch.zeros(5, dtype=torch.long))).softmax(1).max() < 0.85
