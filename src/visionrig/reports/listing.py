"""Filtering and sorting runs, and listing them as text or as a pandas table."""

import math
import operator
import re
from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from visionrig.config.identity import identity
from visionrig.errors import UserError, suggest
from visionrig.reports.runs import (
    ABSENT,
    PARTS,
    Run,
    collect,
    find_direction,
    find_varying_keys,
    format_value,
    has_edited_code,
    is_spelled,
    mark_code,
)
from visionrig.system.console import align_columns
from visionrig.system.spreadsheet import csv_text

if TYPE_CHECKING:
    from pandas import DataFrame

_ORDERS = {"<": operator.lt, "<=": operator.le, ">": operator.gt, ">=": operator.ge}


def results(*folders: str | Path) -> "DataFrame":
    """A row for each run in these folders, or in `outputs`: its status, its metrics and all its settings."""
    from pandas import DataFrame

    runs = collect([Path(folder).expanduser() for folder in folders or ["outputs"]])
    rows = []
    for run in runs:
        marks = {"code": mark_code(run.versions[0]), "data": run.versions[0].data} if run.versions else {}
        facts = {"dir": str(run.folder.path), "status": run.status, "error": run.error, **marks}
        rows.append({**run.choices, **run.settings, **facts, **run.metrics})
    leading = ["dir", "status", *(name for run in runs for name in run.metrics)]
    return DataFrame(rows, columns=list(dict.fromkeys([*leading, *(key for row in rows for key in row)])))


def filter_runs(runs: Sequence[Run], conditions: Sequence[str], *, by_metrics: bool = True) -> list[Run]:
    tests = [_parse_condition(runs, condition, by_metrics) for condition in conditions]
    return [run for run in runs if all(test(run) for test in tests)]


def _parse_condition(runs: Sequence[Run], condition: str, by_metrics: bool) -> Callable[[Run], bool]:
    match = re.fullmatch(r"\+?([^!<>=]+?)\s*(!=|<=|>=|<|>|=)\s*(.*)", condition)
    if not match:
        raise UserError(
            f"--where takes KEY=VALUE, or the same with !=, <, <=, > or >=, and not '{condition}'."
        )
    name, sign, text = match.groups()
    # `loss` is both a metric and a group of options, and only the group is worth testing for equality.
    is_group = sign not in _ORDERS and any(name in run.choices for run in runs)
    key = name if is_group else find_key(runs, name, "--where")
    if not by_metrics and any(key in run.metrics for run in runs):
        raise UserError(f"--where {condition}: choosing runs by their scores would bias the report's means.")
    if sign not in _ORDERS:
        words = [text, *text.split(",")]
        return lambda run: any(is_spelled(_look_up(run, key), word) for word in words) == (sign == "=")
    try:
        bound = float(text)
    except ValueError:
        raise UserError(f"--where {condition}: {sign} needs a number after it.") from None
    return lambda run: _ORDERS[sign](_as_number(_look_up(run, key)), bound)


def find_key(runs: Sequence[Run], name: str, flag: str) -> str:
    """A metric without a part is validation's."""
    keys = (key for run in runs for key in (*run.metrics, *run.choices, *run.settings, "status", "code"))
    known = dict.fromkeys(keys)
    for key in (f"val/{name}", name):
        if key in known:
            return key
    raise UserError(f"{flag}: no run has a setting or a metric '{name}'. {suggest(name, known)}")


def format_runs(runs: Sequence[Run], sort_key: str, *, as_csv: bool) -> str:
    """A table of the settings in which the runs differ, their monitors, and any metric that sorts them."""
    runs = _sort_runs(runs, sort_key) if sort_key else runs
    started = [replace(run, identity=identity(run.settings, run.overridden)) for run in runs if run.settings]
    settings = ["status", *find_varying_keys(started, ["name"]), *(["code"] if has_edited_code(runs) else [])]
    wanted = dict.fromkeys([*(f"{part}/{run.monitor}" for run in runs for part in PARTS), sort_key])
    metrics = [key for key in wanted if any(key in run.metrics for run in runs)]

    def format_cell(run: Run, key: str) -> str | float:
        value = _look_up(run, key)
        if as_csv:
            return value if isinstance(value, float) else "" if value == ABSENT else format_value(value)
        return f"{value:#.4g}" if key in metrics and isinstance(value, float) else format_value(value)

    header = ["run", *settings, *metrics]
    rows: list[Any] = [[str(run.folder.path), *(format_cell(run, key) for key in header[1:])] for run in runs]
    return (
        csv_text([header, *rows])
        if as_csv
        else "\n".join(align_columns(header, rows, 1 + len(settings))) + "\n"
    )


def _sort_runs(runs: Sequence[Run], key: str) -> list[Run]:
    """The best come first. A setting, or a metric whose direction nothing tells, goes from low to high."""
    sign = -1 if find_direction(key.partition("/")[2], (run for run in runs if key in run.metrics)) else 1

    def place(run: Run) -> tuple[bool, float, bool, str]:
        value = _look_up(run, key)
        is_word = math.isnan(_as_number(value))
        return is_word, 0 if is_word else sign * value, value == ABSENT, str(value)

    return sorted(runs, key=place)


def _look_up(run: Run, key: str) -> Any:
    if key == "code":
        return mark_code(run.versions[-1]) if run.versions else ABSENT
    return run.status if key == "status" else run.metrics.get(key, run.get_setting(key))


def _as_number(value: Any) -> float:
    return value if type(value) in (int, float) else math.nan
