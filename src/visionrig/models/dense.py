"""Maps with a value for each pixel: running a model on whole images or in tiles, and resizing its maps."""

from collections.abc import Sequence
from functools import lru_cache

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from visionrig.augment.tensors import on_device, put, to_device
from visionrig.models.head import check_output

Tile = int | Sequence[int] | None


def planes(
    model: nn.Module,
    images: Tensor,
    depth: int,
    tile: Tile,
    real: np.ndarray | None = None,
    coarse: bool = False,
) -> Tensor:
    """[N, depth, H, W], at the images' size or, if `coarse`, at the model's own.

    A tile with none of the `real` [N, H, W] pixels stays 0.
    """
    if tile is None:
        wanted = f"{depth} map{'s' if depth > 1 else ''} for each image"
        output = check_output(model(images), (images.shape[0], depth, -1, -1), wanted)
        if coarse or output.shape[2:] == images.shape[2:]:
            return output
        return bilinear(output, images.shape[2:])
    tiles = cut(images, tile).contiguous(memory_format=torch.channels_last)
    if real is None:
        return stitch(planes(model, tiles, depth, None), images.shape[2:])
    # The tiles are chosen on the host, which would otherwise have to wait for a GPU to count them.
    used = np.flatnonzero(cut(torch.from_numpy(real)[:, None], tile).flatten(1).any(1))
    output = tiles.new_zeros(len(tiles), depth, *tiles.shape[2:])
    put(output, used, planes(model, tiles[on_device(used, tiles)], depth, None))
    return stitch(output, images.shape[2:])


def cut(images: Tensor, tile: int | Sequence[int]) -> Tensor:
    """Each image's tiles, row by row. The last ones are filled with zeros."""
    height, width = (tile, tile) if isinstance(tile, int) else tile
    padded = functional.pad(images, (0, -images.shape[3] % width, 0, -images.shape[2] % height))
    grid = padded.unflatten(3, (-1, width)).unflatten(2, (-1, height))
    return grid.permute(0, 2, 4, 1, 3, 5).flatten(0, 2)


def stitch(tiles: Tensor, size: Sequence[int]) -> Tensor:
    rows, columns = (-(-side // tile_side) for side, tile_side in zip(size, tiles.shape[2:], strict=True))
    grid = tiles.unflatten(0, (-1, rows, columns)).permute(0, 3, 1, 4, 2, 5)
    return grid.flatten(4).flatten(2, 3)[..., : size[0], : size[1]]


def bilinear(maps: Tensor, size: int | Sequence[int]) -> Tensor:
    """`interpolate(maps, size, mode="bilinear")` for [N, C, H, W], repeatable and cheap on a GPU.

    The gradient of torch's own GPU kernel does not repeat, so deterministic mode swaps in Python code that
    allocates about 11 times the memory (pytorch#166114). Resizing is linear, so two matrix products do it.
    """
    if maps.is_cpu or not torch.are_deterministic_algorithms_enabled():
        return functional.interpolate(maps, size, mode="bilinear")
    return by_products(maps.float(), *((size, size) if isinstance(size, int) else size))


@torch.compiler.disable
def by_products(maps: Tensor, height: int, width: int, mode: str = "linear") -> Tensor:
    """The result lies channels last in memory. The mode `area` is adaptive average pooling."""
    count, channels, old_height, old_width = maps.shape
    with torch.autocast(maps.device.type, enabled=False):
        widened = maps @ _weights(old_width, width, mode, maps.device)
        lines = widened.permute(0, 2, 3, 1).flatten(2)
        resized = torch.bmm(_weights(old_height, height, mode, maps.device).T.expand(count, -1, -1), lines)
    return resized.view(count, height, width, channels).permute(0, 3, 1, 2)


@lru_cache(maxsize=32)
def _weights(old: int, new: int, mode: str, device: torch.device) -> Tensor:
    """[old, new]: each row is what torch makes of a line with a single lit pixel."""
    with torch.inference_mode(False):
        return to_device(functional.interpolate(torch.eye(old)[None], new, mode=mode)[0], device)
