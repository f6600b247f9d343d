"""How a set's masks write their classes: as numbers, in black and white, or in colours."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import ArrayLike

from visionrig.data.readers.annotated.mask_files import ColourTable, Stored, Survey
from visionrig.data.targets.masks import IGNORED
from visionrig.errors import UserError, some
from visionrig.ranges import Names
from visionrig.system.console import log

_MOST_CRISP = 32  # With more colours than this, those that form no region are taken for blurred edges.
_LEAST_REGION = 50  # flat pixels
_DRIFT = 3 * 4**2  # the squared distance within which two colours are one
_JPEG_DRIFT = 3 * 48**2
_NAME_COLOURS = "dataset.colors=FILE, or 'dataset.colors={sky:[128,128,128],road:[128,64,128]}'"
_AT_ONCE = 1 << 22  # pixels, each of which takes 30 bytes on the way


@dataclass(frozen=True)
class ByValue:
    classes: list[str]
    table: np.ndarray  # from a stored value to a class number
    ignore_index: int | None
    takes_jpeg: bool = False

    def numbers(self, mask: Stored) -> np.ndarray:
        return self.table.take(mask.values)

    def find_fault(self, survey: Survey) -> str | None:
        if survey.is_colour:
            return "it holds colours, unlike most of the masks"
        if survey.is_jpeg and not self.takes_jpeg:
            return "it is a JPEG, which blurs class numbers. Save it as a PNG, or set dataset.colors"
        known = (self.table[survey.values] != IGNORED) | (self.takes_jpeg and max(survey.values) < 256)
        strays = [value for value in np.array(survey.values)[~known].tolist() if value != self.ignore_index]
        return f"it has the label {strays[0]}, beyond the {len(self.classes)} classes" if strays else None


@dataclass(frozen=True)
class ByColour:
    """A pixel of any other colour, as on a blurred edge, gets the class of the nearest."""

    classes: list[str]
    table: np.ndarray  # [2, K] of the colours in rising order, and their class numbers

    def numbers(self, mask: Stored) -> np.ndarray:
        if len(mask.values) > 1 and mask.values.size > _AT_ONCE:
            halves = np.array_split(mask.values, 2)
            return np.concatenate([self.numbers(replace(mask, values=half)) for half in halves])
        colours = mask.colours
        known, numbers = self.table
        nearest = np.searchsorted(known, colours).clip(max=len(known) - 1)
        others = known[nearest] != colours
        distinct, back = np.unique(colours[others], return_inverse=True)
        nearest[others] = _distances(distinct, known).argmin(1)[back]
        return numbers[nearest].astype(np.uint8)

    def find_fault(self, survey: Survey) -> None:
        """Any mask can be read by its colours."""


def has_colours(surveys: Sequence[Survey]) -> bool:
    """Whether the masks' colours say the classes. Palettes do if they number one colour differently."""
    marked = [survey for survey in surveys if any(survey.values)]
    if 2 * sum(survey.is_colour for survey in marked) > len(marked):
        return True
    indices = defaultdict(set)
    for survey in surveys:
        if survey.has_palette and len(set(survey.colours)) == len(survey.colours):
            for index, colour in zip(survey.values, survey.colours, strict=True):
                indices[colour].add(index)
    return any(len(numbers) > 1 for numbers in indices.values())


def choose_coding(
    surveys: Sequence[Survey], names: Names | None, ignore_index: int | None, table: ColourTable | None
) -> ByValue | ByColour:
    if table and names:
        raise UserError("dataset.names has no effect: dataset.colors names the classes.")
    if table and table.colours:
        values = {value for survey in surveys for value in survey.values if value != ignore_index}
        are_all_listed = _count_solid(surveys).keys() <= set(table.colours)
        if has_colours(surveys) or are_all_listed or max(values, default=0) >= len(table.names):
            return _by_colour(_add_unlisted(table, surveys), ignore_index)
    if not has_colours(surveys):
        return _by_value(surveys, table.names if table else names, ignore_index)
    if names:
        raise UserError(f"The masks hold colours, so say which class each one stands for: {_NAME_COLOURS}.")
    colours = _main_colours(surveys)
    log.info(f"masks: each of {len(colours):,} colours is a class. To name them, set {_NAME_COLOURS}.")
    return _by_colour(ColourTable([f"#{colour:06x}" for colour in colours], colours), ignore_index)


def table_fits(table: ColourTable, surveys: Sequence[Survey]) -> bool:
    """Whether a table that lies near these masks is about them, and not about the tool that drew them."""
    if not table.colours or not has_colours(surveys):
        return True
    colours = _main_colours(surveys)
    return 2 * len(_unlisted_colours(table, colours, surveys)) < len(colours)


def _count_solid(surveys: Sequence[Survey]) -> Counter[int]:
    """For each colour, the number of masks in which it forms a region."""
    return Counter(colour for survey in surveys for colour in survey.solid)


def _main_colours(surveys: Sequence[Survey]) -> list[int]:
    """Without those of blurred edges, which form no region, and the slight variations of a JPEG."""
    colours = {colour for survey in surveys for colour in survey.colours}
    solid = _count_solid(surveys)
    if not any(survey.is_jpeg for survey in surveys):
        is_blurred = len(colours) > max(_MOST_CRISP, 2 * len(solid)) and solid
        return sorted(solid if is_blurred else colours)
    distinct: list[int] = []
    for colour, _ in solid.most_common():
        if len(distinct) <= IGNORED and (_distances([colour], distinct) > _JPEG_DRIFT).all():
            distinct.append(colour)
    return sorted(distinct)


def _unlisted_colours(table: ColourTable, main: Sequence[int], surveys: Sequence[Survey]) -> list[int]:
    """Those that form a region, and are not near any in the table."""
    solid = _count_solid(surveys)
    drift = _JPEG_DRIFT if any(survey.is_jpeg for survey in surveys) else _DRIFT
    colours = [colour for colour in main if colour in solid]
    return [colour for colour in colours if _distances([colour], table.colours).min() > drift]


def _add_unlisted(table: ColourTable, surveys: Sequence[Survey]) -> ColourTable:
    colours = _unlisted_colours(table, _main_colours(surveys), surveys)
    names = [f"#{colour:06x}" for colour in colours]
    if names:
        log.warning(
            f"The masks have {len(names):,} colours that their table lacks, and each counts as a class: "
            f"{some(names, 5)}. Name them in dataset.colors, or leave them out with dataset.classes."
        )
    return ColourTable(table.names + names, table.colours + colours)


def _distances(colours: ArrayLike, known: ArrayLike) -> np.ndarray:
    """[colours, known], squared."""
    own, other = np.asarray(colours, np.int32)[:, None], np.asarray(known, np.int32)
    return np.sum([((own >> bits & 255) - (other >> bits & 255)) ** 2 for bits in (0, 8, 16)], axis=0)


def _by_colour(table: ColourTable, ignore_index: int | None) -> ByColour:
    _check_count(len(table.names))
    if len(set(table.colours)) < len(table.colours):
        raise UserError("dataset.colors gives two classes the same colour.")
    order = np.argsort(table.colours)
    numbers = np.where(order == ignore_index, IGNORED, order)
    return ByColour(table.names, np.stack([np.sort(table.colours), numbers]))


def are_blurred(surveys: Sequence[Survey]) -> bool:
    """Whether they are black and white but for their edges, or but for a JPEG's noise."""
    greys = [survey for survey in surveys if not survey.is_colour]
    values = {value for survey in greys for value in survey.values}
    between, flat = np.sum([(0, 0), *(survey.between for survey in greys)], axis=0)
    is_soft = any(survey.is_jpeg for survey in surveys) or any(64 <= value < 192 for value in values)
    # A grey region is a class, even if only one mask has it.
    has_region = any(survey.between[1] > max(_LEAST_REGION, survey.between[0] / 2) for survey in greys)
    return is_soft and 250 <= max(values, default=0) <= 255 and flat <= between / 4 and not has_region


def _by_value(surveys: Sequence[Survey], names: Names | None, ignore_index: int | None) -> ByValue:
    blurred = are_blurred(surveys)
    used = [set(survey.values) for survey in surveys if not survey.is_colour]
    marked = [values for values in used if values - {0}]
    only_white = sum(values <= {0, 255} for values in marked)
    # Two tools may have saved one class of object, one as 1 and the other as 255.
    is_mixed = all(values <= {0, 1} or values <= {0, 255} for values in marked) and {0, 255} in marked
    black_and_white = blurred or is_mixed or 2 * only_white > len(marked)
    often_marks_alone = 10 * marked.count({0, 255}) > len(marked)
    if names is None and ignore_index == 255 and often_marks_alone and not black_and_white:
        raise UserError(
            f"In {marked.count({0, 255}):,} masks, 255 is the only mark, and other masks have class numbers. "
            "If it marks an object, give it that class's number. If it marks pixels to be ignored, list the "
            "classes in dataset.names."
        )
    if black_and_white and (names is None or len(names) == 2):
        stored = [0, 255]
        names = names or ["background", "object"]
        ignore_index = None if ignore_index == 255 else ignore_index
    elif names is None:
        seen = sorted(set().union(*used) - {ignore_index})
        stored = list(range(max(seen, default=0) + 1))
        if len(stored) > 2 * max(1, len(seen)):
            raise UserError(
                f"The masks' values are {some(seen)}, which do not look like class numbers. If there are "
                f"{len(stored)} classes, list them in dataset.names. Otherwise give each one's grey as a "
                f"colour: {_NAME_COLOURS}."
            )
    else:
        stored = list(range(len(names)))
    _check_count(len(stored))
    table = np.full(1 << 16, IGNORED, np.uint8)
    table[stored] = [IGNORED if value == ignore_index else number for number, value in enumerate(stored)]
    if is_mixed and stored == [0, 255] and any(1 in values for values in marked):
        log.info("masks: some mark their objects with 1 and others with 255, which count as one class")
        table[1] = table[255]
    blurred = blurred and stored == [0, 255]
    if blurred:
        table[:256] = np.repeat(table[stored], 128)
    return ByValue(list(map(str, names or stored)), table, ignore_index, blurred)


def _check_count(count: int) -> None:
    if count > IGNORED:
        raise UserError(
            f"The masks have {count:,} classes, and at most {IGNORED} are supported. If each value is one "
            "object, use dataset=instance_masks."
        )
