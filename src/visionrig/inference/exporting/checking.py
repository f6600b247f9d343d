"""Whether a written file answers as the run does."""

from collections.abc import Callable, Sequence

import numpy as np
import torch
from PIL import Image
from torch import Tensor

from visionrig.data.stores.images import OneImage
from visionrig.data.targets.labels import LABELS
from visionrig.data.targets.masks import MASKS
from visionrig.errors import UserError
from visionrig.inference.ensemble import Member
from visionrig.inference.exporting.framing import as_batch
from visionrig.inference.exporting.graph import Graph, Named, Network
from visionrig.inference.exporting.running import first_line
from visionrig.models.averaging import box_overlaps
from visionrig.models.detections import as_rows
from visionrig.models.evaluating import evaluating
from visionrig.tasks.task import Combinable

_TOLERANCE = 0.01  # of an output's largest value, or of its pixels
_SAME_BOX, _MATCHED = 0.9, 0.8  # Of near ties, the two may keep different boxes.


def synthetic_pictures() -> list[Image.Image]:
    """Smooth ones of odd sizes, for a run whose data is not here."""
    noise = np.random.default_rng(0).integers(256, size=(3, 8, 8, 3), dtype=np.uint8)
    sizes = (301, 203), (97, 161), (64, 64)
    return [Image.fromarray(own).resize(size) for own, size in zip(noise, sizes, strict=True)]


def check_file(
    written: Callable[[Tensor], Named],
    graph: Graph,
    members: Sequence[Member],
    pictures: Sequence[Image.Image],
) -> None:
    """The graph is compared with each run, and then the file with the graph."""
    has_boxes = members[0].task.traits.compares_with == "boxes"
    with evaluating():
        for member, network in zip(members, graph.networks, strict=True):
            _check_network(network, member, pictures[0])
        for member, framing in zip(members, graph.framings, strict=False):
            for picture in pictures:
                _check_pixels(framing(as_batch(picture, graph.first.shape[0]))[0], member, picture)
        for images in _make_inputs(graph, pictures):
            try:
                found = written(images)
            except Exception as error:  # Each runtime has its own kinds.
                raise UserError(
                    f"The exported model does not run, so it is not kept: {first_line(error)}"
                ) from None
            if name := _find_difference(graph(images), found, has_boxes):
                raise UserError(f"The exported model's '{name}' differ from the run's, so it is not kept.")


def _make_inputs(graph: Graph, pictures: Sequence[Image.Image]) -> list[Tensor]:
    """Batches of other sizes than the one that was traced."""
    channels, height, width = graph.first.shape
    if graph.framings:
        batches = [as_batch(picture, channels) for picture in pictures]
        return [*batches[1:], torch.cat([batches[0], batches[0].flip(1), batches[0].flip(2)])]
    pixels = torch.cat([as_batch(picture.resize((width, height)), 3) for picture in pictures]) / 255
    images = pixels.permute(0, 3, 1, 2)[:, torch.arange(channels) % 3].contiguous()
    return [images[:1], torch.cat([images[1:], images[:1].flip(3)])]


def _check_network(network: Network, member: Member, picture: Image.Image) -> None:
    """Against what `predict` computes, for a task whose outputs are known to mean the same."""
    task, config = member.task, member.preprocessing.config
    is_ours = type(task).exported.__module__.startswith("visionrig.") and isinstance(task, Combinable)
    if not is_ours or config.tile_scale or config.dataset.value_range or network.shape[0] not in (1, 3):
        return
    image = OneImage(picture.resize(network.shape[:0:-1]))
    kind = LABELS if task.traits.has_plain_head else MASKS
    with member.run.importer.active():
        batch = member.preprocessing.batch_of(image, kind, member.device)
    own = member.compute_outputs(batch)
    name, found = next(iter(network(batch.pixels.contiguous()).items()))
    if name == "boxes":
        own = as_rows(own[0].only(own[0].scores > task.confidence))
        found[:, :4] = torch.from_numpy(batch.placements[0].boxes_back(found[:, :4].numpy()))
        found = found[(found[:, 2:4] > found[:, :2]).all(1)]
    elif batch.placements:
        own, found = own[0], batch.placements[0].planes_back(found[0]).softmax(0)
    elif name == "probabilities":
        own = own.sigmoid()
    if _find_difference({name: own}, {name: found}, name == "boxes"):
        raise UserError(
            f"The network alone gives other {name} than {type(task).__name__} does, so it is not exported."
        )


def _check_pixels(pixels: Tensor, member: Member, picture: Image.Image) -> None:
    with member.run.importer.active():
        own = member.preprocessing.batch_of(OneImage(picture), LABELS, member.device).pixels
    # A cache that shrinks the images first loses some of their detail.
    tolerance = _TOLERANCE * (5 if member.config.loader.cached_side else 1)
    if own.shape != pixels.shape or (own - pixels).abs().mean() > tolerance:
        raise UserError("The exported preprocessing differs from the run's, so the model is not kept.")


def _find_difference(expected: Named, found: Named, has_boxes: bool) -> str | None:
    """The name of an output that differs by more than rounding."""
    if has_boxes and (len(expected["boxes"]) or len(found["boxes"])):
        ours, theirs = expected["boxes"], found["boxes"]
        is_alike = ((ours[:, None, 4:] - theirs[:, 4:]).abs() < 2 * _TOLERANCE).all(2)
        own, other = torch.nonzero(is_alike & (box_overlaps(ours[:, None, :4], theirs[:, :4]) > _SAME_BOX)).T
        if len(own) < _MATCHED * max(len(ours), len(theirs)) - 1:
            return "boxes"
        gaps = (ours[own] - theirs[other]).abs().amax(1)
        same = gaps < _TOLERANCE * 10
        expected = {name: values[own[same]] for name, values in expected.items()}
        found = {name: values[other[same]] for name, values in found.items()}
    return next((name for name in expected if not _is_close(expected[name], found[name])), None)


def _is_close(expected: Tensor, found: Tensor) -> bool:
    if expected.shape != found.shape or not expected.numel():
        return expected.shape == found.shape
    if not expected.is_floating_point():
        return bool((expected != found).float().mean() <= _TOLERANCE)
    return bool((expected - found).abs().max() <= _TOLERANCE * expected.abs().max() + 1e-5)
