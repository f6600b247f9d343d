"""Left and right in the names of classes and keypoints, which a mirror turns into each other."""

import re
from collections.abc import Iterator, Sequence
from typing import NamedTuple

_WORD = re.compile(r"(?i:left|right)|[A-Z]?[a-z]+|[A-Z]+?(?=[A-Z][a-z]|[^A-Z]|$)|\d+|[^\W_]")
_OTHER_SIDE = {"left": "right", "right": "left"}
_OTHER_INITIAL = {"l": "r", "r": "l"}


class Mirroring(NamedTuple):
    """What a mirror does to the names in a set."""

    classes: Sequence[int] = ()  # each one's opposite
    matter: bool = False  # whether any name changes, or may change
    doubt: str = ""  # why the pairs are not known, if they are not

    @classmethod
    def of(cls, classes: Sequence[str]) -> "Mirroring":
        pairs = opposites(classes)
        if pairs is None:
            return cls(matter=True, doubt="a class has a left or a right, and its other side is no class")
        return cls(pairs, has_sides(pairs))


def opposites(names: Sequence[str], initials: bool = False) -> list[int] | None:
    """For each name, the number of its other side, or its own. It is None if one side lacks the other.

    `initials` also takes L and R for sides, which in the names of classes may only be letters.
    """
    other = _OTHER_SIDE | _OTHER_INITIAL if initials else _OTHER_SIDE
    spelt = [tuple(word.lower() for word in _WORD.findall(name)) for name in names]
    numbers = {words: number for number, words in enumerate(spelt)}
    pairs = []
    for number, words in enumerate(spelt):
        swapped = tuple(other.get(word, word) for word in words)
        if swapped == words:  # A side that is run together with other letters counts if its partner is there.
            guesses = _swapped_within(words, initials)
            swapped = next((guess for guess in guesses if guess != words and guess in numbers), words)
        if swapped not in numbers:
            return None
        pairs.append(number if swapped == words else numbers[swapped])
    return pairs


def _swapped_within(words: tuple[str, ...], initials: bool) -> Iterator[tuple[str, ...]]:
    yield tuple(re.sub("left|right", lambda side: _OTHER_SIDE[side[0]], word) for word in words)
    if initials and words and words[0][0] in _OTHER_INITIAL:
        yield _OTHER_INITIAL[words[0][0]] + words[0][1:], *words[1:]


def has_sides(pairs: Sequence[int] | None) -> bool:
    return pairs is None or list(pairs) != list(range(len(pairs)))
