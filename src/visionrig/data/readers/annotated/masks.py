"""Images with a mask each, in which a pixel's value or colour is its class, or else its object."""

import re
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from itertools import chain
from pathlib import Path

import numpy as np
from pydantic import NonNegativeInt

from visionrig.augment.placement import Size
from visionrig.data.imageset import ImageSet, digest_of
from visionrig.data.readers.annotated.checking import BoxFitter, read_annotations, with_masks, with_targets
from visionrig.data.readers.annotated.mask_codings import (
    ByColour,
    are_blurred,
    choose_coding,
    has_colours,
    table_fits,
)
from visionrig.data.readers.annotated.mask_files import (
    Colours,
    Stored,
    Survey,
    colour_table,
    read_mask,
    stamp_further,
    survey_mask,
    survey_masks,
    usual_table,
)
from visionrig.data.readers.annotated.pairing import IMAGE_FOLDERS, Pairing, Pairs, png_twins
from visionrig.data.readers.image_files import ReadOptions
from visionrig.data.stores import cache
from visionrig.data.targets.instances import INSTANCES, Instances, masks_by_id
from visionrig.data.targets.kind import LazyColumn
from visionrig.data.targets.masks import IGNORED, MASKS, Mask
from visionrig.data.targets.points import POINTS, Points
from visionrig.errors import FileChanged, UserError
from visionrig.ranges import Names, ValueRange
from visionrig.system.console import log

_FOLDERS = "masks mask labels annotations label annotation segmentationclass segmentations gt ground_truth"
_SUFFIXES = ("png", "tif", "tiff", "bmp", "gif", "jpg", "jpeg")
_ENDINGS = (("", "_mask"), ("-mask", ".mask", "_segmentation", "_seg", "_label", "_gt"))
MASK_PAIRING = Pairing(
    _FOLDERS.split(),
    [f"{{}}{ending}.{suffix}" for endings in _ENDINGS for suffix in _SUFFIXES for ending in endings]
    + ["{}_l.png"],  # CamVid's
)
_MASK_ENDING = re.compile(rf"({'|'.join(map(re.escape, filter(None, chain(*_ENDINGS))))})([-_]?\d+)?$", re.I)
_MAY_BE_MASK = re.compile(
    rf"([\\/]({'|'.join(MASK_PAIRING.folders)})[\\/][^\\/]+|{_MASK_ENDING.pattern[:-1]})\.\w+$", re.IGNORECASE
)
_MOST_DRAWN = 32  # values in a mask
_VOC_FOLDER = "segmentationobject"
_VOC_OUTLINE = 255  # Pascal VOC outlines its objects with this value.
INSTANCE_FOLDERS = ("instances", "instance_masks", _VOC_FOLDER, "pedmasks")
INSTANCE_PAIRING = Pairing([*INSTANCE_FOLDERS, *MASK_PAIRING.folders], MASK_PAIRING.patterns)


def masks(
    root: str,
    names: Names | None = None,
    ignore_index: NonNegativeInt | None = IGNORED,
    skip_unreadable: bool = False,
    colors: Colours | None = None,
    value_range: ValueRange | None = None,
) -> ImageSet:
    options = ReadOptions(skip_unreadable, value_range)
    return read_masks(MASK_PAIRING.find(root), names, ignore_index, colors, options)


def read_masks(
    pairs: Pairs, names: Names | None, ignore_index: int | None, colors: Colours | None, options: ReadOptions
) -> ImageSet:
    surveys = survey_masks(pairs)
    sound = [survey for survey in surveys.values() if not survey.fault]
    if colors is None and not names and has_colours(sound):
        colors = find_colour_table(pairs.top, min(surveys), sound)
    coding = choose_coding(sound, names, ignore_index, colour_table(colors, pairs.top) if colors else None)
    data, files = _check_masks(pairs, surveys, coding.find_fault, options)
    kept = [surveys[file] for file in files if file]
    palettes = repr([survey.colours for survey in kept]) if isinstance(coding, ByColour) else ""
    targets = LazyColumn(partial(_load_mask, coding.numbers, pairs.further, surveys), files)
    digests = (survey.digest for survey in kept)
    return with_masks(data, coding.classes, targets, coding.table, *digests, palettes)


def without_masks(files: list[str]) -> list[str]:
    """Leave out the masks that lie beside their photos, or in a folder of masks beside one of photos."""
    twins = png_twins(files)
    suspects = [file for file in files if file in twins or _MAY_BE_MASK.search(file)]
    if not suspects:
        return files
    photos = {_key_of_photo(file) for file in set(files) - set(suspects)}
    paired = [file for file in suspects if _key_of_photo(file) in photos]
    # A photo of someone who wears a mask may have such a name too.
    if not paired or not all(map(is_drawn, paired[:: 1 + len(paired) // 5])):
        return files
    log.info(f"data: {len(paired):,} files are the masks of other images, and no photos, such as {paired[0]}")
    masks = set(paired)
    return [file for file in files if file not in masks]


def _key_of_photo(file: str) -> tuple[str, str]:
    """It is the same for a photo and for its masks."""
    path = Path(file)
    is_sorted = path.parent.name.lower() in (*MASK_PAIRING.folders, *IMAGE_FOLDERS)
    return str(path.parent.parent if is_sorted else path.parent), _MASK_ENDING.sub("", path.stem)


def is_drawn(file: str | Path) -> bool:
    survey = survey_mask(Path(file))
    return not survey.fault and (len(survey.values) <= _MOST_DRAWN or are_blurred([survey]))


def find_colour_table(top: Path, mask: Path, surveys: Sequence[Survey]) -> str | None:
    """The name of one that lies between the top folder and a mask, and is about these masks."""
    file = usual_table([top, *(folder for folder in mask.parents if top in folder.parents)])
    if file is None:
        return None
    name = file.relative_to(top).as_posix()
    if table_fits(colour_table(name, top), surveys):
        return name
    log.warning(f"Not using {file}, as most of the masks' colours are not in it.")
    return None


def instance_masks(
    root: str,
    name: str | int = "object",
    skip_unreadable: bool = False,
    value_range: ValueRange | None = None,
    target_kind: str | None = None,
) -> ImageSet:
    """Each object has a value or a colour of its own, and the background has 0.

    An object becomes a box or, as the task asks, an instance, a point or a part of the foreground.
    """
    pairs = INSTANCE_PAIRING.find(root)
    surveys = survey_masks(pairs)
    void = _VOC_OUTLINE if any(file.parent.name.lower() == _VOC_FOLDER for file in surveys) else None
    data, files = _check_masks(pairs, surveys, _find_fault_in_ids, ReadOptions(skip_unreadable, value_range))
    if target_kind == MASKS.name:
        targets = LazyColumn(partial(_load_mask, partial(_foreground, void), pairs.further, surveys), files)
        digests = (surveys[file].digest for file in files if file)
        return with_masks(data, ["background", str(name)], targets, *digests)

    sound = [file for file, survey in surveys.items() if not survey.fault]
    identity = "objects' masks", str(pairs.top), void, stamp_further(pairs)

    def find(file: Path) -> list[str]:
        maps = (read_ids(own, void) for own in (file, *pairs.further.get(file, ())))
        return [mask.decode() for ids in maps for mask in masks_by_id(ids).values()]

    by_file = cache.cached_for_each(identity, "Finding objects", find, sound)
    found: list[list[str]] = [by_file[file] if file else [] for file in files]
    sizes = map(tuple, data.images.sizes.tolist())
    images = [
        Instances.around(masks, np.zeros(len(masks), np.int64), size)
        for masks, size in zip(found, sizes, strict=True)
    ]
    if target_kind == POINTS.name:
        centres = [Points((own.boxes[:, :2] + own.boxes[:, 2:] - 1) / 2) for own in images]
        return with_targets(data, POINTS, [str(name)], centres)
    if target_kind == INSTANCES.name:
        return BoxFitter().finish(data, [str(name)], images, INSTANCES)
    return BoxFitter().finish(data, [str(name)], [objects.bare() for objects in images])


def _find_fault_in_ids(survey: Survey) -> str | None:
    return "it is a JPEG, which blurs the objects' ids" if survey.is_jpeg else None


def _foreground(void: int | None, mask: Stored) -> np.ndarray:
    return np.where(mask.values == void, IGNORED, mask.values > 0).astype(np.uint8)


def read_ids(file: Path, void: int | None = _VOC_OUTLINE) -> np.ndarray:
    """[H, W], in which the objects are numbered from 1 without a gap."""
    values = read_mask(file).values
    values = np.where(values == void, 0, values)
    return np.searchsorted(np.union1d(values, [0]), values)


def _check_masks(
    pairs: Pairs,
    surveys: Mapping[Path, Survey],
    find_fault: Callable[[Survey], str | None],
    options: ReadOptions,
) -> tuple[ImageSet, list[Path | None]]:
    def check(image: str, size: Size) -> Path:
        file = pairs.files[image]
        if file is None:
            stem = Path(image).stem
            raise UserError(f"{image}: it has no mask, such as {stem}.png or {stem}_mask.png")
        survey = surveys[file]
        if survey.fault:
            raise UserError(survey.fault)
        if tuple(survey.size) != size:
            raise UserError("{}: it is {} × {}, and its image {} × {}".format(file, *survey.size, *size))
        if fault := find_fault(survey):
            raise UserError(f"{file}: {fault}")
        return file

    return read_annotations(pairs, check, options)


def _load_mask(
    to_numbers: Callable[[Stored], np.ndarray],
    further: Mapping[Path, Sequence[Path]],
    surveys: Mapping[Path, Survey],
    file: Path,
) -> Mask:
    try:
        mask = read_mask(file, further.get(file, ()))
    except UserError as error:
        raise UserError(f"A mask has become unreadable. {error}") from None
    if digest_of(mask.values) != surveys[file].digest:
        raise FileChanged(file)
    return Mask(to_numbers(mask))
