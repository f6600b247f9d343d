"""Images with a mask each, in which a pixel's value or colour is its class."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from pydantic import NonNegativeInt

from visionrig.augment.placement import Size
from visionrig.data.imageset import ImageSet, digest_of
from visionrig.data.readers.colour_tables import Colours, colour_table, usual_table
from visionrig.data.readers.mask_codings import ByColour, ByValue, coding_of, fits, has_colours
from visionrig.data.readers.mask_files import Survey, read_mask, survey, surveys_of
from visionrig.data.readers.pairs import BadAnnotation, Pairing, checked
from visionrig.data.readers.reading import Reading, Wish
from visionrig.data.targets.masks import IGNORED, MASKS, Mask
from visionrig.errors import UserError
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


@dataclass(frozen=True)
class MaskFiles:
    files: Sequence[Path | None]
    coding: ByValue | ByColour

    def __getitem__(self, row: int) -> Mask:
        file = self.files[row]
        assert file is not None
        try:
            return Mask(self.coding.numbers(read_mask(file)))
        except BadAnnotation as error:
            raise UserError(f"A mask has become unreadable. {error}") from None


def masks(
    root: str,
    names: Names | None = None,
    ignore_index: NonNegativeInt | None = IGNORED,
    skip_unreadable: bool = False,
    colors: Colours | None = None,
    value_range: ValueRange | None = None,
    legacy: bool = False,
) -> ImageSet:
    top, parts, files = MASK_PAIRING.files(root, legacy)
    return from_masks(top, parts, files, names, ignore_index, colors, skip_unreadable, value_range, legacy)


def from_masks(
    top: Path,
    parts: Mapping[str, Sequence[str]],
    files: Mapping[str, Path | None],
    names: Names | None,
    ignore_index: int | None,
    colors: Colours | None,
    skip_unreadable: bool,
    value_range: ValueRange | None,
    legacy: bool = False,
) -> ImageSet:
    surveys = surveys_of(present := sorted(filter(None, files.values())), top)
    sound = [each for each in surveys.values() if not each.fault]
    if colors is None and not names and not legacy and has_colours(sound):
        colors = _table_near(top, present[0], sound)
    coding = coding_of(sound, names, ignore_index, colour_table(colors, top) if colors else None, legacy)

    def check(image: str, size: Size) -> Path:
        file = fitting_mask(image, size, files[image], surveys)
        if isinstance(coding, ByValue) and (fault := coding.fault(surveys[file])):
            raise BadAnnotation(f"{file}: {fault}")
        return file

    data, found = checked(parts, top, check, skip_unreadable, value_range)
    kept = [surveys[file] for file in found if file]
    palettes = repr([each.colours for each in kept]) if isinstance(coding, ByColour) else ""
    digest = digest_of(data.digest, coding.table, *(each.digest for each in kept), palettes)
    return replace(data, kind=MASKS, classes=coding.classes, targets=MaskFiles(found, coding), digest=digest)


def fitting_mask(image: str, size: Size, file: Path | None, surveys: Mapping[Path, Survey]) -> Path:
    if file is None:
        raise BadAnnotation(
            f"{image}: it has no mask, such as {Path(image).stem}.png or {Path(image).stem}_mask.png"
        )
    if fault := surveys[file].fault:
        raise BadAnnotation(fault)
    if tuple(surveys[file].size) != size:
        raise BadAnnotation(
            "{}: it is {} × {}, and its image {} × {}".format(file, *surveys[file].size, *size)
        )
    return file


def recognize(path: Path, wish: Wish) -> list[Reading]:
    if not path.is_dir() or not (sample := MASK_PAIRING.sample(path)):
        return []
    surveys = [each for each in map(survey, sample[:5]) if not each.fault]
    table = None if "names" in wish.settings else _table_near(path, sample[0], surveys)
    return [Reading("masks", path, MASKS.name, {"colors": table} if table else {})]


def _table_near(top: Path, mask: Path, surveys: Sequence[Survey]) -> str | None:
    if (file := usual_table([top, *(each for each in mask.parents if top in each.parents)])) is None:
        return None
    name = file.relative_to(top).as_posix()
    if fits(colour_table(name, top), surveys):
        return name
    log.warning(f"Not using {file}, as most of the masks' colours are not in it.")
    return None
