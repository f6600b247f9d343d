"""Runs as the lines of a table that has only the settings in which they differ."""

import math
import operator
import re
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

from visionrig.config.identity import identity
from visionrig.errors import UserError, suggest
from visionrig.reports.alike import code_mark, has_edited_code
from visionrig.reports.collect import PARTS, Run, direction_of
from visionrig.reports.columns import ABSENT, has_value, value_of, varying_columns

_ORDERS = {"<": operator.lt, "<=": operator.le, ">": operator.gt, ">=": operator.ge}


def matching(runs: Sequence[Run], conditions: Sequence[str], *, by_metrics: bool = True) -> list[Run]:
    tests = [_test(runs, each, by_metrics) for each in conditions]
    return [run for run in runs if all(test(run) for test in tests)]


def _test(runs: Sequence[Run], condition: str, by_metrics: bool) -> Callable[[Run], bool]:
    if not (parts := re.fullmatch(r"\+?([^!<>=]+?)\s*(!=|<=|>=|<|>|=)\s*(.*)", condition)):
        raise UserError(
            f"--where takes KEY=VALUE, or the same with !=, <, <=, > or >=, and not '{condition}'."
        )
    key, sign, text = known_key(runs, parts[1], "--where"), parts[2], parts[3]
    # `loss` is both a metric and a group of options, and only the group is worth testing for equality.
    if sign in ("=", "!=") and any(parts[1] in run.choices for run in runs):
        key = parts[1]
    if not by_metrics and any(key in run.metrics for run in runs):
        raise UserError(f"--where {condition}: choosing runs by their scores would bias the report's means.")
    if sign in ("=", "!="):
        texts = [text, *text.split(",")]
        return lambda run: any(has_value(lookup(run, key), each) for each in texts) == (sign == "=")
    try:
        bound = float(text)
    except ValueError:
        raise UserError(f"--where {condition}: {sign} needs a number after it.") from None
    return lambda run: _ORDERS[sign](_number(lookup(run, key)), bound)


def known_key(runs: Sequence[Run], name: str, flag: str) -> str:
    """A metric without a part is validation's."""
    known = {
        key: None for run in runs for key in (*run.metrics, *run.choices, *run.settings, "status", "code")
    }
    if (key := next((each for each in (f"val/{name}", name) if each in known), None)) is None:
        raise UserError(f"{flag}: no run has a setting or a metric '{name}'. {suggest(name, known)}")
    return key


def lookup(run: Run, key: str) -> Any:
    if key == "code":
        return code_mark(run.versions[-1]) if run.versions else ABSENT
    return run.status if key == "status" else run.metrics.get(key, value_of(run, key))


def best_first(runs: Sequence[Run], key: str) -> list[Run]:
    """A setting, or a metric whose direction nothing tells, goes from low to high."""
    higher = direction_of(key.partition("/")[2], (run for run in runs if key in run.metrics))

    def place(run: Run) -> tuple[bool, float, bool, str]:
        value = lookup(run, key)
        is_word = math.isnan(number := _number(value))
        return is_word, 0 if is_word else -number if higher else number, value == ABSENT, str(value)

    return sorted(runs, key=place)


def listing(runs: Sequence[Run], also: Sequence[str] = ()) -> tuple[list[str], list[str]]:
    """The keys of the settings to show, and of the metrics: each run's monitor, and any among `also`."""
    started = [replace(run, identity=identity(run.settings, run.overridden)) for run in runs if run.settings]
    monitored = (f"{part}/{run.monitor}" for run in runs for part in PARTS)
    metrics = [key for key in dict.fromkeys([*monitored, *also]) if any(key in run.metrics for run in runs)]
    return [*varying_columns(started, ["name"]), *["code"] * has_edited_code(runs)], metrics


def _number(value: Any) -> float:
    return value if type(value) in (int, float) else math.nan
