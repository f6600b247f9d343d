import pytest
import torch

from visionrig.models.speedrun import WinogradConv2d


@pytest.mark.parametrize("sides", [(1, 1), (2, 2), (3, 7), (8, 5), (8, 8), (9, 9)])
def test_outputs_and_gradients_are_those_of_a_convolution_in_float64(sides):
    torch.manual_seed(0)
    layer, maps = WinogradConv2d(6, 10), torch.randn(3, 6, *sides, requires_grad=True)
    found, push = layer(maps), torch.randn(3, 10, *sides)
    right = torch.nn.functional.conv2d(maps.double(), layer.weight.double(), padding=1).float()
    assert ("Convolution" in found.grad_fn.name()) == (max(sides) > 8)
    ours, theirs = ((y, *torch.autograd.grad(y, (maps, layer.weight), push)) for y in (found, right))
    for one, other in zip(ours, theirs, strict=True):
        assert (one - other).square().mean().sqrt() < 1e-4 * other.std()


def test_evaluation_and_bf16_take_the_ordinary_kernel():
    layer, maps = WinogradConv2d(6, 10), torch.randn(3, 6, 4, 4)
    with torch.autocast("cpu", torch.bfloat16):
        assert "Convolution" in layer(maps).grad_fn.name()
    assert torch.equal(layer.eval()(maps), torch.nn.functional.conv2d(maps, layer.weight, padding=1))
