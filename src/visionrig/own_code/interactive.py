"""Classes and functions that no other process could import: those of a script, a notebook or a function.

A config calls each of them `__main__.NAME`, and a snapshot has a module for it that definitions.py writes.
"""

import sys
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any

from visionrig.own_code.definitions import as_module
from visionrig.own_code.snapshot import Snapshot, meaning

_given: dict[str, Any] = {}  # by name, the objects that the running call from Python was given
_copies: list[tuple[Snapshot, dict[str, Any]]] = []  # the active snapshots, each with what was made from it


@contextmanager
def given(objects: Mapping[str, Any]) -> Iterator[None]:
    before = dict(_given)
    _given.update(objects)
    try:
        yield
    finally:
        _given.clear()
        _given.update(before)


@contextmanager
def copies(code: Snapshot) -> Iterator[None]:
    _copies.append((code, {}))
    try:
        yield
    finally:
        _copies.pop()


def source_of(name: str) -> str | None:
    """The text of a module that defines this name as it is in this process, if it is."""
    live = _get_live(name)
    return None if live is None else as_module(name, live)


def locate(name: str) -> Any:
    """The object itself if this process has it unchanged, and otherwise one made from the stored text."""
    file = f"__main__/{name}.py"
    for code, made in reversed(_copies):
        if name not in _given and file in code.files:
            if name not in made:
                text = code.files[file].text
                namespace = {"__name__": "__main__"}
                if code.folder is None or meaning((source_of(name) or "").encode()) == meaning(text):
                    namespace[name] = _get_live(name)
                else:
                    exec(compile(text, str(code.folder / file), "exec"), namespace)
                made[name] = namespace[name]
            return made[name]
    return _get_live(name)


def _get_live(name: str) -> Any:
    return _given.get(name, getattr(sys.modules["__main__"], name, None))
