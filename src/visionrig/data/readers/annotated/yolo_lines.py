"""The lines of a YOLO label file: a class and then a box, a polygon, or a box and its keypoints."""

import math
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

import numpy as np

from visionrig.data.files import read_text
from visionrig.data.targets.poses import VISIBLE
from visionrig.errors import UserError

Shape = tuple[int, np.ndarray]  # an object's class number, and the [K, 2] corners of its box or polygon

_SAMPLE = 200  # files
_MOST = 0.8  # the share of the lines that decides


def read_shapes(file: Path, has_keypoints: bool) -> list[Shape]:
    shapes = []
    for number, line in enumerate(read_text(file).splitlines(), start=1):
        if words := line.split():
            has_box_first = has_keypoints or len(words) == 6  # A sixth value is a confidence or a track's id.
            try:
                label, *values = map(float, words[:5] if has_box_first else words)
            except ValueError:
                label, values = math.nan, []
            if not (label.is_integer() and 0 <= label < 1e5) or len(values) < 4 or len(values) % 2:
                raise UserError(
                    f"{file}: line {number} is not a class number and x, y, width and height, or a polygon"
                )
            corners = np.reshape(values, (-1, 2))
            if len(corners) == 2:
                corners = np.stack([corners[0] - corners[1] / 2, corners[0] + corners[1] / 2])
            shapes.append((int(label), corners))
    return shapes


def read_keypoints(file: Path | None, count: int, columns: int) -> tuple[np.ndarray, np.ndarray]:
    """Each line's [count, 2] points and their flags. Without a third column, a point at 0, 0 is absent."""
    rows = _read_values(file, 4) if file else []
    if any(len(row) not in (0, count * columns) for row in rows):
        raise UserError(f"{file}: a box is not followed by {count} keypoints of {columns} numbers each")
    table = np.reshape([row or [0] * count * columns for row in rows], (-1, count, columns))
    flags = table[..., 2].round().clip(0, VISIBLE) if columns == 3 else VISIBLE * (table > 0).any(2)
    return table[..., :2], np.where(np.isfinite(table).all(2), flags, 0)


def guess_keypoint_shape(files: Sequence[Path]) -> tuple[int, int]:
    """How many points follow a box, and how many numbers each has."""
    rows = [row for file in files[:: 1 + len(files) // _SAMPLE] for row in _read_values(file, 4)]
    length = max(map(len, rows), default=0)
    has_flags = length % 3 == 0 and all(flag in (0, 1, 2) for row in rows for flag in row[2::3])
    return (length // 3, 3) if has_flags else (length // 2, 2)


def _read_values(file: Path, skipped: int) -> list[list[float]]:
    """Each line's numbers after its class and so many more."""
    lines = map(str.split, read_text(file).splitlines())
    try:
        return [list(map(float, words[1 + skipped :])) for words in lines if words]
    except ValueError:
        raise UserError(f"{file}: it has words where numbers should be") from None


def look_like_keypoints(files: Sequence[Path]) -> bool:
    """Whether the long lines are boxes with keypoints, and not polygons. Only their geometry can tell."""
    lines = []
    for file in files[:: 1 + len(files) // _SAMPLE]:
        with suppress(UserError):  # The reader reports a bad file by its line.
            lines += [row for row in _read_values(file, 0) if len(row) > 5]
    if len(set(map(len, lines))) != 1:
        return False
    middles, sizes, rest = np.hsplit(np.array(lines), [2, 4])
    if rest.shape[1] % 3 == 0 and np.isin(rest[:, 2::3], (0, 1, 2)).all():  # These say what is visible.
        return True
    if rest.shape[1] % 2:
        return False
    points = rest.reshape(len(rest), -1, 2)
    points = np.where((points > 0).any(2, keepdims=True), points, middles[:, None])  # A hidden one is 0, 0.

    def in_box(places: np.ndarray) -> np.ndarray:
        return (np.abs(places - middles[:, None]) <= 0.6 * sizes[:, None]).all((1, 2))

    if in_box(points).mean() < _MOST:
        return False
    # A polygon's second corner lies near its others, and its first does not lie amid them.
    low, high = points.min(1), points.max(1)
    is_amid = (np.abs(middles - (low + high) / 2) < (high - low) / 4).all(1)
    share = np.mean(is_amid | ~in_box(sizes[:, None]))
    if 1 - _MOST < share < _MOST:
        raise UserError(
            f"The long lines in {files[0].parent} could be polygons, or boxes with keypoints. "
            "Say which with dataset.keypoints=false or true."
        )
    return bool(share >= _MOST)
