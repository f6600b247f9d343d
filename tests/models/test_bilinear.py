import pytest
import torch
from torch.nn import functional

from visionrig.models.dense import by_products


@pytest.mark.parametrize(("old", "new"), [((7, 9), (28, 36)), ((5, 1), (33, 4)), ((20, 30), (7, 11))])
def test_two_products_give_torchs_values_and_gradients_even_under_autocast(old, new):
    maps, weights = torch.randn(2, 3, *old, requires_grad=True), torch.randn(2, 3, *new)
    with torch.autocast("cpu", torch.bfloat16):
        found = by_products(maps, *new)
    results = found, functional.interpolate(maps, new, mode="bilinear")
    torch.testing.assert_close(*results)
    torch.testing.assert_close(*(torch.autograd.grad((each * weights).sum(), maps) for each in results))
