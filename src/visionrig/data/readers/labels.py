"""From the labels that people write to class names and numbers."""

import re
import unicodedata
from collections import defaultdict
from collections.abc import Iterable, Mapping
from difflib import get_close_matches

from natsort import natsorted

from visionrig.errors import UserError, some
from visionrig.system.console import log

_RARE = 3  # images
_MOST_COMPARED = 1000  # classes; among more, only labels with the very same letters are found


def label_text(label: object) -> str:
    """One spelling for a label: macOS stores accents apart, and spreadsheets write 3 as 3.0.

    The zeros of 5,000 stay, because they are more likely thousands.
    """
    text = " ".join(unicodedata.normalize("NFC", str(label)).split())
    return re.sub(r"^(-?\d+)(?!,000$)[.,]0+$", r"\1", text)


def class_names(parts: Mapping[str, Iterable[str]], source: object) -> list[str]:
    """The training part's classes in natural order. No other part may have one of its own."""
    known = set(parts["train"]) or {name for each in parts.values() for name in each}
    if not known:
        raise UserError(f"{source} has no readable training images.")
    for part, labels in parts.items():
        if unknown := set(labels) - known:
            raise UserError(
                f"{source}: the {part} part has classes that the training part lacks: "
                f"{some(natsorted(unknown))}. Add training images for them, or list the classes to keep "
                "in dataset.classes."
            )
    return natsorted(sorted(known))


def warn_of_misspellings(counts: Mapping[str, int]) -> None:
    """A rare label that is nearly a common one, as `cat.` or `catt` is nearly `cat`, is likely a slip."""
    by_digits: dict[str, dict[str, str]] = defaultdict(dict)
    slips = []
    for label in sorted(counts, key=counts.__getitem__, reverse=True):
        letters, commoner = re.sub(r"[\W_]", "", label.casefold()), by_digits[re.sub(r"\D", "", label)]
        if len(letters) > 1:
            near = [letters] if letters in commoner else []
            if not near and counts[label] <= _RARE and len(counts) <= _MOST_COMPARED:
                near = get_close_matches(letters, commoner, 1, 0.8)
            if near and counts[commoner[near[0]]] >= 3 * counts[label]:
                slips.append(f"'{label}' ({counts[label]}) for '{commoner[near[0]]}'")
        if counts[label] >= 3:
            commoner.setdefault(letters, label)
    if slips:
        log.warning(
            f"{len(slips):,} rare labels may be misspellings: {some(slips, 5)}. Each counts as a class of "
            "its own, unless you mend it or leave it out of dataset.classes."
        )
