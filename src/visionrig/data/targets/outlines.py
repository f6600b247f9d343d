"""A mask as polygons that enclose exactly its pixels' middles."""

import numpy as np

from visionrig.augment.placement import Size
from visionrig.data.targets.run_lengths import cut_out


def polygons_of(mask: bytes, size: Size) -> list[np.ndarray]:
    """[corners, 2] for each piece. No format of labels has holes, so a cut of no width leads to each."""
    from contourpy import contour_generator

    pixels, (rows, columns) = cut_out(mask, size)
    padded = np.pad(pixels, 1).astype(float)
    pieces = contour_generator(z=padded, fill_type="OuterOffset").filled(0.5, 2)
    origin = np.array([columns.start, rows.start]) - 0.5
    return [
        bridged([_corners(ring) + origin for ring in np.split(points, offsets[1:-1])])
        for points, offsets in zip(*pieces, strict=True)
    ]


def _corners(ring: np.ndarray) -> np.ndarray:
    """Of a closed line, only the points at which it turns."""
    steps = np.diff(ring, axis=0)
    return ring[:-1][(steps != np.roll(steps, 1, axis=0)).any(1)]


def bridged(rings: list[np.ndarray]) -> np.ndarray:
    """One polygon, which goes out to each further ring by the shortest way, round it, and back again."""
    from scipy.spatial import KDTree

    polygon, *others = rings or [np.zeros((0, 2))]
    for ring in others:
        distances, nearest = KDTree(polygon).query(ring)
        entry = distances.argmin()
        fork = nearest[entry]
        polygon = np.concatenate([polygon[: fork + 1], ring[entry:], ring[: entry + 1], polygon[fork:]])
    return polygon
