"""Decoding every image once, to find those that are damaged, and those that are more than pictures."""

import json
from contextlib import nullcontext, suppress
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from visionrig.data.imageset import digest_of
from visionrig.data.stores import cache
from visionrig.data.stores.decode import LARGE, alone_if_large, decode, known_formats, opened, raster_in
from visionrig.data.stores.images import Files
from visionrig.data.stores.rasters import overview
from visionrig.data.stores.sketches import SIDE, as_sketches, sketch_of
from visionrig.data.stores.values import is_picture
from visionrig.errors import UnreadableImage, is_installed, some
from visionrig.system.console import log
from visionrig.system.storage import short_hash

_COLUMNS = 7  # of facts about an image


class Checked(NamedTuple):
    facts: np.ndarray  # [N, 4] of height, width, channels and a hash of the file; all 0 if it is unreadable
    hashes: np.ndarray  # of the pixels
    bands: np.ndarray  # of a raster, and 0 for a picture
    patients: np.ndarray  # a hash of a DICOM file's PatientID, and else 0
    sketches: np.ndarray
    faults: dict[str, str]  # of the unreadable files, by path
    as_of: int  # when the last of the files was changed


def check_images(files: Files, identity: str) -> Checked:
    stamp, as_of = cache.stamp_with_time(files.on_disk)
    state = digest_of(stamp, "\n".join(files.paths), repr([known_formats(), is_installed("pydicom")]))
    folder = cache.cached(("inspected files", identity), state, partial(_check, files), resumes=True)
    facts = cache.load(folder / "facts.npy")
    notes = cache.load(folder / "notes.json")
    if stacks := notes["frames"]:
        log.warning(
            f"Only the first frame is read of {len(stacks):,} images that have several: {some(stacks, 3)}. "
            "To use the others, save each as a file."
        )
    hashes, bands, patients = facts[:, 4:].T
    sketches = cache.load(folder / "sketches.npy")
    return Checked(facts[:, :4], hashes, bands, patients, sketches, notes["faults"], as_of)


def _inspect(data: bytes) -> tuple[bytes, list[int], bool]:
    """The sketch, the facts, and whether there are more frames. Only decoding shows a cut-off file."""
    image, size = decode(data, 8)
    stored = raster_in(data)
    facts = [*size, len(image.mode), short_hash(data)]
    patient = short_hash(stored.patient.encode()) if stored and stored.patient else 0
    if stored and not is_picture(data, stored.values):
        values = stored.values
        facts += [short_hash(repr(values.shape).encode() + values.tobytes()), values.shape[2], patient]
        return sketch_of(overview(values)), facts, stored.has_more_frames
    is_detailed = min(image.size) >= SIDE and image.width * image.height <= LARGE
    facts += [short_hash(repr(size).encode() + image.tobytes() if is_detailed else data), 0, patient]
    has_frames = stored.has_more_frames if stored else image.format != "JPEG" and _has_frames(data)
    if min(image.size) < SIDE and image.size != size[::-1]:
        image = decode(data, min(size) / SIDE)[0]
    return sketch_of(image, size), facts, has_frames


def _has_frames(data: bytes) -> bool:
    with suppress(Exception):  # Damage after the first frame does no harm.
        stored = opened(data)
        return stored.format not in ("MPO", "HEIF") and getattr(stored, "n_frames", 1) > 2
    return False


def _check(files: Files, folder: Path) -> None:
    def inspect(row: int) -> bytes:
        """The sketch, and then the facts and the notes as JSON."""
        try:
            data = files.read(row)
            with nullcontext() if data.startswith(b"\xff\xd8") else alone_if_large(data):  # A JPEG is shrunk.
                sketch, facts, has_frames = _inspect(data)
        except (UnreadableImage, OSError, ValueError) as error:
            fault = {"faults": getattr(error, "strerror", None) or str(error)}
            return bytes(SIDE**2) + json.dumps([[0] * _COLUMNS, fault]).encode()
        return sketch + json.dumps([facts, {"frames": True} if has_frames else {}]).encode()

    journal = folder / "progress"
    count = len(files.paths)
    places = cache.append_sized_records(journal, "Checking images", inspect, count).tolist()
    records = journal.read_bytes()
    facts = np.zeros((count, _COLUMNS), np.int64)
    notes: dict[str, dict[str, Any]] = {"faults": {}, "frames": {}}
    for row, (start, length) in enumerate(places):
        facts[row], own_notes = json.loads(records[start + SIDE**2 : start + length])
        for name, note in own_notes.items():
            notes[name][files.paths[row]] = note
    np.save(folder / "facts.npy", facts)
    np.save(folder / "sketches.npy", as_sketches(b"".join(records[at : at + SIDE**2] for at, _ in places)))
    (folder / "notes.json").write_text(json.dumps(notes, sort_keys=True))
    journal.unlink()
