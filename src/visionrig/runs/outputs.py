"""outputs.npz and references.npz: what a run's model has made of its own images."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple
from zipfile import BadZipFile
from zlib import error as ZlibError

import numpy as np
import torch

from visionrig.errors import UserError
from visionrig.models.familiarity import References
from visionrig.runs.folder import RunFolder
from visionrig.runs.records import FORMAT, check_format
from visionrig.system.storage import replacing

_OUTPUTS, _REFERENCES = "outputs.npz", "references.npz"


class Outputs(NamedTuple):
    """Of one scored part, each with an entry for each image. A detector has rows of boxes, and no targets."""

    paths: np.ndarray
    hashes: np.ndarray  # of the image with its target
    outputs: np.ndarray
    targets: np.ndarray


def write_outputs(folder: RunFolder, parts: Mapping[str, Outputs]) -> None:
    arrays = {f"{part}/{name}": array for part, own in parts.items() for name, array in own._asdict().items()}
    _write(folder.path / _OUTPUTS, arrays)


def read_outputs(folder: RunFolder) -> dict[str, Outputs]:
    """By part. It is empty for a run that has kept none."""
    arrays = _read(folder.path / _OUTPUTS)
    parts = (part for part in ("val", "test") if f"{part}/outputs" in arrays)
    return {part: Outputs(*(arrays[f"{part}/{name}"] for name in Outputs._fields)) for part in parts}


def write_references(folder: RunFolder, references: References) -> None:
    """The features are kept as shares of the largest, in half precision."""
    scale = float(references.features.abs().max())
    shares = (references.features / scale).half().numpy()
    _write(folder.path / _REFERENCES, {"shares": shares, "scale": scale, "limits": references.limits.numpy()})


def read_references(folder: RunFolder) -> References | None:
    if not (arrays := _read(folder.path / _REFERENCES)):
        return None
    features = torch.from_numpy(arrays["shares"]).float() * float(arrays["scale"])
    return References(features, torch.from_numpy(arrays["limits"]))


def _write(path: Path, arrays: Mapping[str, Any]) -> None:
    with replacing(path) as file:
        np.savez_compressed(file, format=FORMAT, **arrays)


def _read(path: Path) -> dict[str, np.ndarray]:
    if not path.exists():
        return {}
    try:
        with np.load(path) as stored:
            arrays = dict(stored)
    except (ValueError, EOFError, BadZipFile, ZlibError) as error:
        raise UserError(f"{path} is damaged ({error}). Put it back, or delete it.") from None
    check_format({"format": int(arrays.pop("format"))}, path)
    return arrays
