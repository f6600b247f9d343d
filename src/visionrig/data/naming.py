"""Finding the images that a user's list names."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from posixpath import splitext

import numpy as np

from visionrig.data.imageset import ImageSet
from visionrig.errors import UserError, some


class NameIndex:
    """A listed name may lack its suffix, and may have more folders than the set's own, or fewer."""

    def __init__(self, data: ImageSet, rows: Iterable[int]) -> None:
        self._rows: dict[str, list[int]] = defaultdict(list)
        self._by_ending: dict[str, set[str]] = defaultdict(set)
        for row in rows:
            self._rows[data.name(row)].append(row)
        for name in self._rows:
            for ending in _endings(name):
                self._by_ending[ending].add(name)
                self._by_ending[splitext(ending)[0]].add(name)

    def find(self, names: Iterable[str], setting: str) -> tuple[np.ndarray, list[str]]:
        """Their rows, and the names that fit none."""
        rows, unknown = [], []
        for name in (each.replace("\\", "/").removeprefix("./") for each in names):
            match self._fitting(name):
                case []:
                    unknown.append(name)
                case [own]:
                    rows += self._rows[own]
                case several:
                    raise UserError(
                        f"{setting}: {name} could be {some(several, 2, ' or ')}. Give more of its path."
                    )
        return np.unique(np.array(rows, np.int64)), unknown

    def _fitting(self, name: str) -> list[str]:
        if name not in self._rows and name in self._by_ending:
            return sorted(self._by_ending[name])
        return [each for each in _endings(name) if each in self._rows][:1]


def _endings(name: str) -> Iterator[str]:
    """The name itself, and then without more and more of its folders."""
    parts = name.split("/")
    return ("/".join(parts[start:]) for start in range(len(parts)))
