"""per_image.npz: each image's share in each metric, which tells a report how much the images matter."""

from collections.abc import Mapping
from contextlib import suppress
from zipfile import BadZipFile
from zlib import error as ZlibError

import numpy as np

from visionrig.runs.folder import RunFolder
from visionrig.runs.records import FORMAT
from visionrig.system.storage import replacing

_FILE = "per_image.npz"


def write_per_image(folder: RunFolder, results: Mapping[str, np.ndarray]) -> None:
    """By names such as `val/top1`. A metric that is only right or wrong takes about a bit for each image."""
    compact = {
        name: values.astype(bool if np.isin(values, (0, 1)).all() else np.float32)
        for name, values in results.items()
    }
    with replacing(folder.path / _FILE) as file:
        np.savez_compressed(file, format=FORMAT, **compact)  # type: ignore[arg-type]


def read_per_image(folder: RunFolder, metric: str) -> np.ndarray | None:
    """None if the run has none for this metric, or if its file is lost."""
    with (
        suppress(OSError, KeyError, ValueError, EOFError, BadZipFile, ZlibError),
        np.load(folder.path / _FILE) as stored,
    ):
        return stored[metric]
    return None
