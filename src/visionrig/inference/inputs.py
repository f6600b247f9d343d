"""The images that a model is asked about: files, folders, archives, arrays, or those that a table lists."""

import math
import os
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any, Self

import numpy as np
from torch import Tensor

from visionrig.config.schema import Config
from visionrig.data.files import Finder, any_files, existing_folder, has_files, image_files
from visionrig.data.readers.labelled.lists import image_paths, read_list
from visionrig.data.stores.archives import through_archives
from visionrig.data.stores.decode import LARGE, decode, jpeg_header
from visionrig.data.stores.images import FileImages, Files, Images, OneImage, as_picture, values_in, values_of
from visionrig.data.stores.rasters import RasterImages, check_bands
from visionrig.data.tables.formats import TABLES
from visionrig.errors import UnreadableImage, UserError, some
from visionrig.inference.video import VIDEOS, Frame, read_frames
from visionrig.runs.folder import RunFolder
from visionrig.system.console import log

_FRAMES_AT_ONCE = 16


def is_table(path: str | Path) -> bool:
    return Path(path).suffix.lower() in TABLES and through_archives(path).is_file()


def is_video(path: str | Path) -> bool:
    return Path(path).suffix.lower() in VIDEOS and not Path(path).is_dir()


@dataclass(frozen=True)
class Sheet:
    heading: str  # of the column that names the images
    ids: Sequence[str]  # its cells, as they are written
    paths: Sequence[str]

    @classmethod
    def read(cls, file: str | Path, root: str | None = None, column: str | None = None) -> Self:
        """Without a `root`, the images are looked for in the table's folder, or else in the one above."""
        path = through_archives(file)
        near = path.parent if has_files(path.parent) else path.parent.parent
        finder = Finder(existing_folder(root) if root else near)
        listed = read_list(path, "test", finder, column)
        heading = str(listed.path_column)
        return cls("path" if heading.isdigit() else heading, listed.names, image_paths(listed, finder))


def open_image(image: Any, config: Config) -> Images:
    """A store that holds one file, PIL image, array or tensor, to be read as the run's own images were."""
    dataset = config.dataset
    if not dataset.value_range:
        return open_picture(image)
    image, file = _locate(image)
    values = _read_values(file) if file else values_of(image)
    check_bands(values.shape[2], dataset.bands, int(config.channels))
    pairs = np.reshape(dataset.value_range, (-1, 2))
    is_fitting = dataset.bands or len(pairs) in (1, values.shape[2])
    ends = pairs if is_fitting else pairs.mean(0)  # A grey image has come to a run of colour ones.
    # A batch of large ones could not be held, so those are read again.
    read = partial(_read_values, file) if file and values.nbytes > LARGE else partial(np.asarray, values)
    return RasterImages(lambda _: read(), np.array([values.shape[:2]]), values.shape[2], dataset.bands, ends)


def open_picture(image: Any) -> Images:
    """As bytes in grey or RGB."""
    image, file = _locate(image)
    if not file:
        return OneImage(as_picture(image))
    data = _read_file(file)
    header = jpeg_header(data)
    if header and math.prod(header[0]) <= LARGE:  # It is decoded later, at the size that the steps need.
        return FileImages(Files([file]), np.array([header[0]]), header[1])
    picture, size = decode(data, 8)
    if picture.size == size[::-1] and math.prod(size) <= LARGE:  # A batch of larger ones could not be held.
        return OneImage(picture)
    return FileImages(Files([file]), np.array([size]), len(picture.mode))


def _locate(image: Any) -> tuple[Any, str]:
    """The image itself, and its file if it has one."""
    if isinstance(image, Frame):
        if isinstance(image.picture, str):
            raise UnreadableImage(image.picture)
        return image.picture, ""
    is_path = isinstance(image, str | os.PathLike)
    return image, str(through_archives(Path(image).absolute())) if is_path else ""


def _read_file(file: str) -> bytes:
    try:
        return Path(file).read_bytes()
    except OSError as error:
        raise UnreadableImage(error.strerror) from None


def _read_values(file: str) -> np.ndarray:
    return values_in(_read_file(file))


def list_images(inputs: Any, bands: bool = False) -> Iterator[Any]:
    """With `bands`, an array of three axes is one image whatever their lengths."""
    if isinstance(inputs, str | os.PathLike):
        path = Path(inputs).expanduser()
        if is_video(path):
            yield from read_frames(through_archives(path))
        else:
            yield from Sheet.read(path).paths if is_table(path) else _files_at(path)
    elif _is_one_array(inputs, bands) or not isinstance(inputs, Iterable):
        yield inputs
    else:
        for item in inputs:
            yield from list_images(item, bands)


def in_batches(sources: Iterable[Any], size: int) -> Iterator[list[Any]]:
    """A video's frames come decoded, so only a few of them are held at once."""
    batch = []
    for source in sources:
        batch.append(source)
        if len(batch) >= (min(size, _FRAMES_AT_ONCE) if isinstance(source, Frame) else size):
            yield batch
            batch = []
    if batch:
        yield batch


def _is_one_array(inputs: Any, bands: bool) -> bool:
    if not isinstance(inputs, np.ndarray | Tensor):
        return False
    channels = inputs.shape[0 if isinstance(inputs, Tensor) else -1] if inputs.ndim == 3 else None
    return inputs.ndim == 2 or channels in (1, 3, 4) or (bands and inputs.ndim == 3)


def _files_outside_runs(top: Path) -> list[str]:
    """The pictures in a run's folder are its charts."""
    if RunFolder(top).is_ours:
        raise UserError(f"{top} is a run's folder, and not one of images. The command takes only one run.")
    files = list(image_files(top))
    if videos := list(any_files(top, VIDEOS)):
        log.warning(f"Passing over {len(videos):,} videos. To predict one, name it: {some(videos, 3)}")
    parents = list(map(os.path.dirname, files))  # A Path for each of a million photos is slow.
    runs = {parent for parent in set(parents) if RunFolder(Path(parent)).is_ours}
    if runs:
        log.info(f"Passing over the charts of the runs in {some(sorted(runs))}.")
    return [file for file, parent in zip(files, parents, strict=True) if parent not in runs]


def _files_at(path: Path) -> list[str]:
    """An image in an archive is named by its path there, and not by its copy in the cache."""
    try:
        place = through_archives(path.absolute())
    except UserError:  # A damaged archive is then reported as any other bad file is.
        return [str(path)]
    if place == path.absolute():
        return _files_outside_runs(path) if path.is_dir() else [str(path)]
    files = image_files(place) if place.is_dir() else [str(place)]
    return [str(path / Path(file).relative_to(place)) for file in files]


def list_files(paths: Sequence[str]) -> list[str]:
    """For a command that takes no video, whose frames would otherwise fill the memory first."""
    if videos := list(filter(is_video, paths)):
        raise UserError(f"{videos[0]} is a video, whose frames only predict's tables and --video take.")
    return list(list_images(paths))
