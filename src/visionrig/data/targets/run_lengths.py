"""One object's mask as COCO packs it: the lengths of its gaps and runs, column by column, as text."""

from contextlib import suppress
from typing import Any

import numpy as np
from pycocotools import mask as coco

from visionrig.augment.placement import Size

Window = tuple[slice, slice]  # rows and columns of an image


def as_dict(text: bytes, size: Size) -> dict[str, Any]:
    """The form that pycocotools takes."""
    return {"size": list(size), "counts": bytes(text)}


def from_segmentation(outline: Any, size: Size) -> dict[str, Any] | None:
    """From COCO's polygons or run lengths, if they suit this size. pycocotools would trust any input."""
    with suppress(KeyError, TypeError, ValueError, IndexError):
        if isinstance(outline, list):
            polygons = [np.array(points, np.float64).reshape(-1, 2) for points in outline]
            if polygons and all((np.abs(points) <= 2 * max(size)).all() for points in polygons):
                drawn = [points.ravel().tolist() for points in polygons if len(points) > 2] or [[0.0] * 6]
                return coco.merge(coco.frPyObjects(drawn, *size))
        elif tuple(outline["size"]) == size:
            is_packed = isinstance(outline["counts"], str)
            counts = unpack(outline["counts"].encode("ascii")) if is_packed else outline["counts"]
            if np.min(counts) >= 0 and np.sum(counts) == np.prod(size):
                return outline if is_packed else coco.frPyObjects(outline, *size)
    return None


def unpack(text: bytes) -> np.ndarray:
    """A character holds five bits of a signed number, and a sixth that says whether more follow.

    From the fourth run on, the number is the difference from the run before last.
    """
    codes = np.frombuffer(text, np.uint8).astype(np.int64) - ord("0")
    is_last = codes < 32
    starts = np.flatnonzero(np.append(True, is_last[:-1]))
    lengths = np.diff(starts, append=len(codes))
    if not is_last[-1] or codes.min() < 0 or codes.max() >= 64 or lengths.max() > 7:
        raise ValueError(text)
    digits = np.where(is_last, (codes ^ 16) - 16, codes - 32)
    counts = np.add.reduceat(digits << 5 * (np.arange(len(codes)) - starts.repeat(lengths)), starts)
    for first in (1, 2):
        counts[first::2] = counts[first::2].cumsum()
    return counts


def pack(pixels: np.ndarray, window: Window, size: Size) -> bytes:
    """`pixels` say which of a window's pixels belong to the mask. Nothing outside it does."""
    columns, rows = np.nonzero(np.diff(pixels.T, prepend=False, append=False))
    places = (columns + window[1].start) * size[0] + rows + window[0].start
    edges, times = np.unique(places, return_counts=True)
    # A run that goes on in the next column has no edge there.
    counts = np.trim_zeros(np.diff(edges[times == 1], prepend=0, append=size[0] * size[1]), "b")
    return coco.frPyObjects({"size": list(size), "counts": counts.tolist()}, *size)["counts"]


def contains(text: bytes, size: Size, xs: np.ndarray, ys: np.ndarray) -> np.ndarray:
    """Whether the mask covers each place. This takes no time or memory for the rest of a large image."""
    columns, rows = np.floor(xs).astype(np.int64), np.floor(ys).astype(np.int64)
    passed = np.searchsorted(unpack(text).cumsum(), columns * size[0] + rows, side="right")
    return (passed % 2 == 1) & (rows >= 0) & (rows < size[0]) & (columns < size[1])


def cut_out(text: bytes, size: Size, scale: float = 1) -> tuple[np.ndarray, Window]:
    """The pixels of the smallest window around the mask, in a copy of the image at this scale."""
    left, top, width, height = coco.toBbox(as_dict(text, size)) * scale
    window = slice(round(top), round(top + height)), slice(round(left), round(left + width))
    ys, xs = np.ogrid[window]
    return contains(text, size, (xs + 0.5) / scale, (ys + 0.5) / scale), window
