"""How a set's masks write their classes: as numbers, in black and white, or in colours."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

from visionrig.data.readers.colour_tables import ColourTable
from visionrig.data.readers.mask_files import Stored, Survey
from visionrig.data.targets.masks import IGNORED
from visionrig.errors import UserError, some
from visionrig.ranges import Names
from visionrig.system.console import log

_MOST_CRISP = 32  # With more colours than this, those that form no region are taken for blurred edges.
_DRIFT, _JPEG_DRIFT = 3 * 4**2, 3 * 48**2  # the squared distances within which two colours are one
_NAME_COLOURS = "dataset.colors=FILE, or 'dataset.colors={sky:[128,128,128],road:[128,64,128]}'"


@dataclass(frozen=True)
class ByValue:
    classes: list[str]
    table: np.ndarray  # from a stored value to a class number
    ignore_index: int | None
    takes_jpeg: bool = False

    def numbers(self, mask: Stored) -> np.ndarray:
        return self.table[mask.values]

    def fault(self, survey: Survey) -> str | None:
        if survey.is_colour:
            return "it holds colours, unlike most of the masks"
        if survey.is_jpeg and not self.takes_jpeg:
            return "it is a JPEG, which blurs class numbers. Save it as a PNG, or set dataset.colors"
        known = (self.table[survey.values] != IGNORED) | (self.takes_jpeg and max(survey.values) < 256)
        strays = [
            each
            for each, ok in zip(survey.values, known, strict=True)
            if not ok and each != self.ignore_index
        ]
        return f"it has the label {strays[0]}, beyond the {len(self.classes)} classes" if strays else None


@dataclass(frozen=True)
class ByColour:
    """A pixel of any other colour, as on a blurred edge, gets the class of the nearest."""

    classes: list[str]
    table: np.ndarray  # [2, K] of the colours in rising order, and their class numbers

    def numbers(self, mask: Stored) -> np.ndarray:
        colours, (known, numbers) = mask.colours, self.table
        nearest = np.searchsorted(known, colours).clip(max=len(known) - 1)
        others = known[nearest] != colours
        distinct, back = np.unique(colours[others], return_inverse=True)
        nearest[others] = _distances(distinct, known).argmin(1)[back]
        return numbers[nearest].astype(np.uint8)


def has_colours(surveys: Sequence[Survey]) -> bool:
    """Whether the masks' colours say the classes. Palettes do if they number one colour differently."""
    marked = [each for each in surveys if set(each.values) - {0}]
    indices = defaultdict(set)
    for each in (
        each for each in surveys if each.has_palette and len(set(each.colours)) == len(each.colours)
    ):
        for index, colour in zip(each.values, each.colours, strict=True):
            indices[colour].add(index)
    return 2 * sum(each.is_colour for each in marked) > len(marked) or any(
        len(each) > 1 for each in indices.values()
    )


def coding_of(
    surveys: Sequence[Survey],
    names: Names | None,
    ignore_index: int | None,
    table: ColourTable | None,
    legacy: bool,
) -> ByValue | ByColour:
    if table and names:
        raise UserError("dataset.names has no effect: dataset.colors names the classes.")
    if table and table.colours:
        solid = {colour for each in surveys for colour in each.solid}
        highest = max(
            (value for each in surveys for value in each.values if value != ignore_index), default=0
        )
        if has_colours(surveys) or solid <= set(table.colours) or highest >= len(table.names):
            return _by_colour(_with_unlisted(table, _main_colours(surveys), surveys), ignore_index)
    if legacy or not has_colours(surveys):
        blurred = not legacy and _are_blurred(surveys)
        return _by_value(surveys, table.names if table else names, ignore_index, blurred)
    if names:
        raise UserError(f"The masks hold colours, so say which class each one stands for: {_NAME_COLOURS}.")
    colours = _main_colours(surveys)
    log.info(f"masks: each of {len(colours):,} colours is a class. To name them, set {_NAME_COLOURS}.")
    return _by_colour(ColourTable([f"#{each:06x}" for each in colours], colours), ignore_index)


def fits(table: ColourTable, surveys: Sequence[Survey]) -> bool:
    """Whether a table that lies near these masks is about them, and not about the tool that drew them."""
    if not table.colours or not has_colours(surveys):
        return True
    colours = _main_colours(surveys)
    return 2 * len(_unlisted(table, colours, surveys)) < len(colours)


def _main_colours(surveys: Sequence[Survey]) -> list[int]:
    """Without those of blurred edges, which form no region, and the slight variations of a JPEG."""
    colours = {colour for each in surveys for colour in each.colours}
    solid = Counter(colour for each in surveys for colour in each.solid)
    if not any(each.is_jpeg for each in surveys):
        is_blurred = len(colours) > max(_MOST_CRISP, 2 * len(solid)) and solid
        return sorted(solid if is_blurred else colours)
    distinct: list[int] = []
    for colour, _ in solid.most_common():
        if len(distinct) <= IGNORED and (_distances([colour], distinct) > _JPEG_DRIFT).all():
            distinct.append(colour)
    return sorted(distinct)


def _unlisted(table: ColourTable, colours: Sequence[int], surveys: Sequence[Survey]) -> list[int]:
    """Those that form a region, and are not near any in the table."""
    solid = {colour for each in surveys for colour in each.solid}
    drift = _JPEG_DRIFT if any(each.is_jpeg for each in surveys) else _DRIFT
    return [each for each in colours if each in solid and _distances([each], table.colours).min() > drift]


def _with_unlisted(table: ColourTable, colours: Sequence[int], surveys: Sequence[Survey]) -> ColourTable:
    names = [f"#{each:06x}" for each in _unlisted(table, colours, surveys)]
    if names:
        log.warning(
            f"The masks have {len(names):,} colours that their table lacks, and each counts as a class: "
            f"{some(names, 5)}. Name them in dataset.colors, or leave them out with dataset.classes."
        )
    return ColourTable([*table.names, *names], [*table.colours, *(int(each[1:], 16) for each in names)])


def _distances(colours: ArrayLike, known: ArrayLike) -> np.ndarray:
    """[colours, known], squared."""
    own, other = np.asarray(colours, np.int32)[:, None], np.asarray(known, np.int32)
    return np.sum([((own >> bits & 255) - (other >> bits & 255)) ** 2 for bits in (0, 8, 16)], axis=0)


def _by_colour(table: ColourTable, ignore_index: int | None) -> ByColour:
    _check_count(len(table.names))
    if len(set(table.colours)) < len(table.colours):
        raise UserError("dataset.colors gives two classes the same colour.")
    order = np.argsort(table.colours)
    return ByColour(
        table.names, np.stack([np.sort(table.colours), np.where(order == ignore_index, IGNORED, order)])
    )


def _are_blurred(surveys: Sequence[Survey]) -> bool:
    """Whether they are black and white but for their edges, or but for a JPEG's noise."""
    values = {value for each in surveys if not each.is_colour for value in each.values}
    between, flat = np.sum([(0, 0), *(each.between for each in surveys if not each.is_colour)], axis=0)
    is_soft = any(each.is_jpeg for each in surveys) or any(64 <= each < 192 for each in values)
    return is_soft and 250 <= max(values, default=0) <= 255 and flat <= between / 4


def _by_value(
    surveys: Sequence[Survey], names: Names | None, ignore_index: int | None, blurred: bool
) -> ByValue:
    used = [set(each.values) for each in surveys if not each.is_colour]
    marked = [values for values in used if values - {0}]
    black_and_white = blurred or 2 * sum(values <= {0, 255} for values in marked) > len(marked)
    if black_and_white and (names is None or len(names) == 2):
        stored, names = [0, 255], names or ["background", "object"]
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
    if blurred := blurred and stored == [0, 255]:
        table[:256] = np.repeat(table[stored], 128)
    return ByValue(list(map(str, names or stored)), table, ignore_index, blurred)


def _check_count(count: int) -> None:
    if count > IGNORED:
        raise UserError(
            f"The masks have {count:,} classes, and at most {IGNORED} are supported. If each value is one "
            "object, use dataset=instance_masks."
        )
