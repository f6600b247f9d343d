import pytest
import torch

from visionrig.training.devices import guard_narrow_convolutions


@pytest.mark.parametrize("groups", [1, 64])
@pytest.mark.parametrize("kernel", [3, 5, 7])
@pytest.mark.parametrize("size", [(1, 1), (2, 1), (1, 2), (2, 2), (3, 3)])
def test_a_strided_convolution_of_a_tiny_map_has_the_right_gradient_in_bf16(size, kernel, groups):
    torch.manual_seed(0)
    layer = torch.nn.Conv2d(64, 64, kernel, 2, kernel // 2, groups=groups, bias=False)
    images = torch.randn(4, 64, *size).contiguous(memory_format=torch.channels_last)
    (expected,) = torch.autograd.grad(layer(images).square().sum(), layer.weight)
    guard_narrow_convolutions(layer)
    for _ in range(4):
        for count in (
            2048,
            20_000,
            36_864,
            100_000,
            400_000,
        ):  # poisons the freed memory
            torch.full((count,), torch.nan)
        with torch.autocast("cpu", torch.bfloat16):
            loss = layer(images).float().square().sum()
        (found,) = torch.autograd.grad(loss, layer.weight)
        torch.testing.assert_close(found, expected, rtol=0, atol=0.05 * expected.abs().max())
