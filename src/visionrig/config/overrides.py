"""The text of overrides, such as `optimizer.lr=0.1`."""

import re
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from typing import Any, TypeVar

from hydra.core.override_parser.overrides_parser import OverridesParser
from hydra.errors import HydraException

from visionrig.errors import OtherTask
from visionrig.system.console import log

T = TypeVar("T")

_SYNTAX = r"""['"\[{]|(choice|range|interval|glob|tag|sort|shuffle|int|float|str|bool)\("""
_WORD = re.compile(r"(?!(null|true|false|inf|nan)$)[A-Za-z_/][\w./-]*", re.ASCII | re.IGNORECASE)
_WINDOWS_PATH = re.compile(r"([A-Za-z]:|\.{1,2}|\\\\[^\\]+)(\\[^\\]+)+\\?")


def override_values(overrides: Iterable[str]) -> dict[str, str]:
    """By key, as they are written."""
    return {override_key(override): override.partition("=")[2] for override in overrides}


def override_key(override: str) -> str:
    return override.partition("=")[0].lstrip("+~")


def has_data(overrides: Iterable[str]) -> bool:
    return any(override.startswith("data=") for override in overrides)


def with_fitting_task(work: Callable[[list[str]], T], overrides: Sequence[str]) -> T:
    """If the user's dataset turns out to have other targets than labels, try again with their task."""
    try:
        return work(list(overrides))
    except OtherTask as error:
        if "task" in map(override_key, overrides):
            raise
        log.info(f"data: the dataset has {error.targets}, so task={error.task}")
        fitting = [f"task={error.task}", *overrides]
    return work(fitting)


def quote(text: str) -> str:
    return "'" + re.sub(r"(\\*)('|$)", lambda end: 2 * end[1] + end[2].replace("'", "\\'"), text) + "'"


def quote_for_hydra(override: str) -> str:
    """Quote a plain value that Hydra's grammar rejects or garbles, such as a path with a ~ or a bracket."""
    key, _, value = override.partition("=")
    if not value or re.fullmatch(r"[\w.,/-]*", value, re.ASCII) or re.match(_SYNTAX, value):
        return override
    pieces = value.split(",")
    # Hydra would take the two backslashes of \\host, or one before a comma, for an escape.
    garbled = all(map(_WINDOWS_PATH.fullmatch, pieces)) and re.search(r"\\[\\,]", value)
    if not garbled:
        with suppress(HydraException):
            OverridesParser.create().parse_overrides([override])
            return override
    return f"{key}={','.join(map(quote, pieces))}"


def format_value(value: Any) -> str:
    """In Hydra's grammar."""
    if isinstance(value, dict):
        keys = (re.sub(r"[\\ ()\[\]{}:=,]", r"\\\g<0>", str(key)) for key in value)
        pairs = (f"{key}:{format_value(item)}" for key, item in zip(keys, value.values(), strict=True))
        return f"{{{','.join(pairs)}}}"
    if isinstance(value, list):
        return f"[{','.join(map(format_value, value))}]"
    if isinstance(value, str):
        return value if _WORD.fullmatch(value) else quote(value)
    return "null" if value is None else str(value).lower()
