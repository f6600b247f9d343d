"""Finding the ways in which a download can be read. Each reader says whether a path has its layout."""

from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

from visionrig.data.readers.arrays import recognize as arrays
from visionrig.data.readers.coco import recognize as coco
from visionrig.data.readers.folder import recognize as class_folders
from visionrig.data.readers.huggingface import recognize as huggingface
from visionrig.data.readers.instances import recognize as instances
from visionrig.data.readers.lists import recognize as lists
from visionrig.data.readers.masks import recognize as masks
from visionrig.data.readers.points import recognize as points
from visionrig.data.readers.reading import Reading, Wish
from visionrig.data.readers.tree import subfolders
from visionrig.data.readers.voc import recognize as voc
from visionrig.data.readers.webdataset import recognize as webdataset
from visionrig.data.readers.yolo import recognize as yolo
from visionrig.data.targets.labels import LABELS
from visionrig.system.console import console_log, log

Recognizer = Callable[[Path, Wish], list[Reading]]

# Annotated sets often come with tables that only list or count their images, so these are asked first.
_ANNOTATED: tuple[Recognizer, ...] = (coco, yolo, voc, masks, instances, points)
_LABELLED: tuple[Recognizer, ...] = (huggingface, webdataset, arrays, lists)
_DEPTH, _MOST_ENTERED = 4, 12


def readings_of(path: Path, wish: Wish) -> list[Reading]:
    with console_log(muted=True):  # The reader that is chosen gives its warnings again.
        found = _readings(path, wish, _DEPTH)
    if path.is_file() or any(each.dataset != "list" for each in found):
        return found
    folders = _wanted(class_folders(path, wish), wish)
    if not (found and folders):
        return found or folders
    if len(found) == 1 and (found[0].kind != LABELS.name or found[0].follows_folders):
        return found
    if any(each.follows_folders for each in found) or wish.dataset == "folder":
        log.info(f"data: using the class folders. To use {found[0].settings['train']}, add dataset=list.")
        return folders
    return [*found, *folders]


def _readings(path: Path, wish: Wish, depth: int) -> list[Reading]:
    """Those of this path or, if it has none, those of the folders in it."""
    for recognizers in (_ANNOTATED, _LABELLED):
        found = _wanted([each for recognize in recognizers for each in recognize(path, wish)], wish)
        if found := [each for each in found if each.dataset not in {other.replaces for other in found}]:
            return found
    inner = subfolders(path) if depth and path.is_dir() else []
    return [
        each for folder in inner if len(inner) <= _MOST_ENTERED for each in _readings(folder, wish, depth - 1)
    ]


def _wanted(readings: list[Reading], wish: Wish) -> list[Reading]:
    if wish.dataset == "huggingface":  # It reads a metadata.csv too, and finds that by itself.
        readings = [
            replace(
                each,
                dataset=wish.dataset,
                settings={key: value for key, value in each.settings.items() if "column" in key},
            )
            for each in readings
            if each.dataset in ("huggingface", "list")
        ]
    return [
        each for each in readings if wish.dataset in (None, each.dataset) and wish.kind in (None, each.kind)
    ]
