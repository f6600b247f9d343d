"""Finding the frames of clips, which follow one another by name and change a little at a time."""

import re
from collections.abc import Sequence

import numpy as np

from visionrig.data.stores.sketches import SIDE

_VIDEO = re.compile(r"(?<![a-z])(clip|vid|video|seq|mp4|mov|avi|mkv)s?(?![a-z])", re.IGNORECASE)
_TILE = 4  # pixels of a sketch
_ALIKE_TILES = 12  # of the 16
_LEAST_FRAMES = 5
_LATER = 4  # frames
_AT_ONCE = 4096


def frame_links(sketches: np.ndarray, rows: np.ndarray, names: Sequence[str] | None) -> np.ndarray:
    """[N, 2] of the neighbouring frames among these rows, whose `names` stand in the same order."""
    order = np.arange(len(rows)) if names is None else _in_sequence(names)
    rows = rows[order]
    chunks = (sketches[rows[start : start + _AT_ONCE + 1]] for start in range(0, len(rows), _AT_ONCE))
    follows = np.concatenate([_resemble_next(chunk) for chunk in chunks])
    starts = np.flatnonzero(np.append(True, ~follows))
    ends = np.append(starts[1:], len(rows))
    links = [np.empty((0, 2), np.int64)]
    for start, end in np.column_stack([starts, ends])[ends - starts > 1].tolist():
        run = rows[start:end]
        # A name is no proof if most of the set is one run, which may be a fixed camera's photos.
        is_named = 2 * len(run) <= len(rows) and names and _VIDEO.search(names[order[start]])
        if is_named or _changes_gradually(sketches[run[:_AT_ONCE]]):
            links.append(np.column_stack([run[:-1], run[1:]]))
    return np.concatenate(links)


def _in_sequence(names: Sequence[str]) -> np.ndarray:
    """If the files' own names tell them apart, a clip may be spread over the folders of parts and classes."""
    own_names = [name.rpartition("/")[2] for name in names]
    keys = own_names if len(set(own_names)) > 0.9 * len(names) else names
    padded = [re.sub(r"\d+", lambda number: number[0].zfill(20), key) for key in keys]
    return np.array(sorted(range(len(padded)), key=padded.__getitem__))


def _resemble_next(sketches: np.ndarray) -> np.ndarray:
    """Whether each has the next one's edges, overall and in most tiles. A plain ground counts for nothing."""
    count = SIDE // _TILE
    values = sketches.astype(np.int32)
    edges = np.stack([np.diff(values, axis=axis, append=values.take([-1], axis)) for axis in (1, 2)], axis=3)
    grid = edges.reshape(len(edges), count, _TILE, count, -1).swapaxes(2, 3)
    tiles = grid.reshape(len(edges), count**2, -1)
    squares = np.einsum("ntp,ntp->nt", tiles, tiles).astype(float)
    products = np.einsum("ntp,ntp->nt", tiles[:-1], tiles[1:])
    alike_tiles = np.count_nonzero(products > 0.5 * np.sqrt(squares[:-1] * squares[1:]), axis=1)
    lengths = np.sqrt(squares.sum(1))
    return (alike_tiles >= _ALIKE_TILES) & (products.sum(1) > 0.8 * lengths[:-1] * lengths[1:])


def _changes_gradually(sketches: np.ndarray) -> bool:
    """A frame is nearer to the next than to later ones. A fixed camera's photos are as near to any other."""
    if len(sketches) < _LEAST_FRAMES:
        return False
    # Only fine detail counts, as the light may drift from one photo to the next.
    detail = np.diff(np.diff(sketches.astype(float), axis=1), axis=2).reshape(len(sketches), -1)
    values = detail / np.linalg.norm(detail, axis=1, keepdims=True).clip(min=1)
    lags = 1, min(_LATER, len(values) // 2)
    to_next, to_later = (np.median(np.var(values[lag:] - values[:-lag], axis=1)) for lag in lags)
    return bool(to_next < 0.4 * to_later)
