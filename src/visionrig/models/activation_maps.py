"""Class activation maps, for any convolutional net or vision transformer.

A place's value is its activations times their gradients, summed over the channels (HiResCAM; Draelos and
Carin, 2020). For a network that ends in average pooling, that is also what CAM and Grad-CAM give.
"""

import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack
from functools import partial

import torch
from torch import Tensor, nn

from visionrig.errors import UserError, suggest

_LEAST_SIDE = 4  # A coarser map says too little, so an earlier layer is preferred.
_MOST_EXTRA_TOKENS = 9  # for the class, for distillation, and registers


def activation_map(
    model: nn.Module, image: Tensor, target: Callable[[Tensor], Tensor], layer: str | None = None
) -> tuple[Tensor, str]:
    """[h, w] of the evidence for `target(outputs)` in a [C, H, W] image, and the layer that it is from.

    That is the last one whose places still reach the output. In a transformer that answers from its class
    token, it lies before the last attention.
    """
    layers = dict(_layers(model)) if layer is None else dict(model.named_modules())
    if layer is not None and layer not in layers:
        raise UserError(f"The model has no layer '{layer}'. {suggest(layer, layers)}")
    sides = image.shape[1:]
    seen: list[tuple[str, Tensor]] = []

    def note(name: str, _: nn.Module, inputs: object, output: object) -> Tensor | None:
        """The model goes on with a copy, which an in-place step may then change."""
        if not isinstance(output, Tensor) or not output.requires_grad or _as_grid(output, sides) is None:
            return None
        seen.append((name, output))
        return output.clone()

    with ExitStack() as hooks, torch.enable_grad():
        for name in layers if layer is None else [layer]:
            hooks.enter_context(layers[name].register_forward_hook(partial(note, name)))
        score = target(model(image[None].clone().requires_grad_() * 1)[0])
    coarse = None
    for name, output in reversed(seen):  # So the backward pass is only as long as it must be.
        (gradient,) = torch.autograd.grad(score, output, retain_graph=True, allow_unused=True)
        grid = None if gradient is None else _as_grid(output.detach() * gradient, sides)
        if grid is None or not grid.any():
            continue
        if min(grid.shape[:2]) >= _LEAST_SIDE:
            return grid.sum(2), name
        coarse = coarse or (grid.sum(2), name)
    if not coarse:
        which = "No layer of this model has" if layer is None else f"The layer '{layer}' does not have"
        raise UserError(f"{which} outputs for each place in the image, so there is no map to draw.")
    return coarse


def _layers(module: nn.Module, prefix: str = "") -> Iterator[tuple[str, nn.Module]]:
    """All but those inside attention, whose square matrices would pass for maps."""
    for name, child in module.named_children():
        yield prefix + name, child
        if "Attention" not in type(child).__name__:
            yield from _layers(child, f"{prefix}{name}.")


def _as_grid(output: Tensor, sides: Sequence[int]) -> Tensor | None:
    """[h, w, C] of one image's maps, whether they have their channels first or last, or are tokens."""
    if output.ndim not in (3, 4) or len(output) != 1:
        return None
    if output.ndim == 4:
        layouts = output[0].permute(1, 2, 0), output[0]
        return next((layout for layout in layouts if _has_shape_of(layout.shape[:2], sides)), None)
    for patch in range(1, min(sides)):
        for rounded in (math.floor, math.ceil):
            rows, columns = (rounded(side / patch) for side in sides)
            extra = output.shape[1] - rows * columns
            if 0 <= extra <= min(_MOST_EXTRA_TOKENS, rows + columns - 2):
                return output[0, extra:].unflatten(0, (rows, columns))
    return None


def _has_shape_of(grid: Sequence[int], sides: Sequence[int]) -> bool:
    """Each stride may have rounded a side, and unpadded filters take a margin off both."""
    slack = 0 if sides[0] == sides[1] else 4
    long, short = (0, 1) if sides[0] >= sides[1] else (1, 0)
    expected = grid[long] * sides[short] / sides[long]
    return 1 < grid[long] <= sides[long] + slack and abs(expected - grid[short]) <= slack
