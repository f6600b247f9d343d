"""The report's figures, each as SVG and as PDF. They show the largest set of rows that can be compared."""

import io
import re
import textwrap
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np

from visionrig.reports.columns import ABSENT, shown
from visionrig.reports.comparison import Comparison, Contest
from visionrig.reports.rows import Row
from visionrig.viz.charts import chart
from visionrig.viz.sheets import shortened

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

_WIDTH = 6.0  # inches, which is about the text of a paper
_MOST_ROWS, _MOST_LINES, _MOST_RUNS, _MOST_SETTINGS, _MOST_CELLS = 20, 8, 10, 3, 12
_INKS = {"better": "#1a7f37", "worse": "#b42318"}
_MARKERS = "osD^vPX*"
_UNDATED: dict[str, dict[str, Any]] = {
    "svg": dict.fromkeys(("Date", "Creator", "Format", "Type")),
    "pdf": {"CreationDate": None},
}


@dataclass(frozen=True)
class Plot:
    name: str  # of its files
    caption: str
    files: dict[str, bytes]  # by suffix


def plots(comparison: Comparison) -> Iterator[Plot]:
    if not comparison.contests:
        return
    contest = comparison.main
    rival = "its baseline" if comparison.question.baseline else "the best row"
    if judged := sum(bool(each.differences.get("val")) for each in contest.standings):
        caption = (
            f"Each row's difference from {rival}, with its 95 % interval. Validation decides the verdict."
        )
        draw = partial(_differences, contest, comparison.question.baseline_name, rival)
        yield _plot("differences", caption + _cut(judged, _MOST_ROWS), _tall(contest, judged), draw)
    rows = [row for each in contest.ranked for row in each.tried]
    settings = [key for key in rows[0].varying if len({row.label[key] for row in rows}) > 1] if rows else []
    numeric = [key for key in settings if len({row.varying[key] for row in rows if _is_number(row, key)}) > 1]
    for key in numeric[:_MOST_SETTINGS]:
        caption = f"Validation {contest.metric} against {key}."
        draw = partial(_line, contest, rows, key, [each for each in settings if each != key])
        yield _plot("line_" + re.sub(r"[^\w.]", "_", key), caption, 3.4, draw)
    sizes = [len({row.label[key] for row in rows}) for key in settings]
    if len(settings) == 2 and max(sizes) <= _MOST_CELLS and 2 * len(rows) > np.prod(sizes):
        caption = f"Validation {contest.metric} for each pair of values."
        yield _plot("heat_map", caption, 1.2 + 0.4 * min(sizes), partial(_heat_map, contest, rows, settings))
    count = len(contest.standings)
    caption = "The mean of each row's runs, and their range." + _cut(count, _MOST_LINES)
    yield _plot("curves", caption, 2.8 + 0.19 * min(count, _MOST_LINES), partial(_curves, contest))


def _plot(name: str, caption: str, height: float, draw: Callable[["Figure"], None]) -> Plot:
    files = {}
    with chart(_WIDTH, height) as (figure, _):
        figure.set_layout_engine("constrained")
        draw(figure)
        for suffix, metadata in _UNDATED.items():
            figure.savefig(file := io.BytesIO(), format=suffix, metadata=metadata)
            figure.set_layout_engine("none")  # It is slow, and has done its work.
            files[suffix] = file.getvalue()
    return Plot(name, caption, files)


def _cut(count: int, most: int) -> str:
    return f" These are the first {most} of {count:,} rows." if count > most else ""


def _tall(contest: Contest, rows: int) -> float:
    lines = max(_label(each.row).count("\n") + 1 for each in contest.standings[:_MOST_ROWS])
    return 1.1 + (0.18 + 0.15 * lines) * min(rows, _MOST_ROWS)


def _label(row: Row) -> str:
    return "\n".join(textwrap.wrap(shortened(row.name, 110), 40, break_on_hyphens=False))


def _is_number(row: Row, key: str) -> bool:
    return type(row.varying[key]) in (int, float)


def _differences(contest: Contest, baseline: str, rival: str, figure: "Figure") -> None:
    axes, unit = figure.subplots(), contest.unit
    judged = [(each, gap) for each in contest.standings if (gap := each.differences.get("val"))][:_MOST_ROWS]
    for place, (each, gap) in enumerate(judged):
        ink, on_test = _INKS.get(each.verdict, "#555555"), each.differences.get("test")
        for one, shift, fill in [(gap, -0.17, ink), (on_test, 0.17, "white")] if on_test else [(gap, 0, ink)]:
            margin = one.margin and one.margin * unit.scale
            axes.errorbar(
                one.mean * unit.scale,
                place + shift,
                xerr=margin,
                fmt="o",
                ms=4,
                color=ink,
                mfc=fill,
                capsize=2,
            )
    # A hopeless row must not squeeze the close ones into a dot.
    reaches = sorted(unit.scale * (abs(gap.mean) + (gap.margin or 0)) for _, gap in judged)
    if 0 < (near := reaches[len(reaches) // 4]) < reaches[-1] / 15:
        axes.set_xscale("symlog", linthresh=10 ** np.round(np.log10(near)))
        axes.xaxis.set_major_formatter(lambda value, _: f"{value:g}".replace("-", "−"))
    axes.axvline(0, color="black", linewidth=0.8)
    axes.set_yticks(range(len(judged)), [_label(each.row) for each, _ in judged])
    axes.set_ylim(len(judged) - 0.5, -0.5)
    verdicts = axes.secondary_yaxis("right")
    verdicts.set_yticks(range(len(judged)), [each.verdict for each, _ in judged])
    verdicts.tick_params(length=0)
    name = baseline or contest.ranked[0].row.name
    name = name if len(name) < 60 else rival
    title = f"Δ {contest.metric}{' (points)' if unit.percent else ''} from {name}"
    parts = "● validation   ○ test" if "test" in contest.parts else "on validation"
    axes.set_xlabel("\n".join([*textwrap.wrap(title, 48, break_on_hyphens=False), parts]))
    axes.grid(axis="x", alpha=0.3)


def _line(contest: Contest, rows: Sequence[Row], key: str, others: Sequence[str], figure: "Figure") -> None:
    """A line for each combination of the other settings. A search, whose rows share none, gets points."""
    axes, scale, lines = figure.subplots(), contest.unit.scale, defaultdict(list)
    for row in rows:
        if _is_number(row, key) and (score := row.estimate(f"val/{contest.metric}")):
            name = " ".join(f"{other}={row.label[other]}" for other in others if row.label[other] != ABSENT)
            lines[name].append((row.varying[key], score.mean * scale, (score.margin or np.nan) * scale))
    if joined := len(lines) <= _MOST_LINES and any(len(points) > 1 for points in lines.values()):
        series = dict(lines)
    else:
        series = {"": [point for points in lines.values() for point in points]}
    for marker, (name, points) in zip(_MARKERS, series.items(), strict=False):
        x, y, margins = np.array(sorted(points)).T
        errors = None if np.isnan(margins).all() else margins
        axes.errorbar(
            x,
            y,
            errors,
            fmt=marker + ("-" if joined else ""),
            markersize=4,
            capsize=2,
            label=shortened(name, 70),
        )
    # The best row that lacks this setting, such as the baseline of a new method, is a level to beat.
    others_scores = ((row, row.estimate(f"val/{contest.metric}")) for row in rows if row.label[key] == ABSENT)
    if level := next(((row, score) for row, score in others_scores if score), None):
        axes.axhline(
            level[1].mean * scale,
            color="black",
            linestyle="--",
            linewidth=0.8,
            label=shortened(level[0].name, 70),
        )
    values = sorted({point[0] for points in lines.values() for point in points})
    if values[0] > 0 and values[-1] / values[0] >= 10:
        axes.set_xscale("log")
        axes.minorticks_off()
        axes.xaxis.set_major_formatter("{x:g}")
    if joined and len(values) <= _MOST_LINES:
        axes.set_xticks(values, [f"{value:g}" for value in values])
    axes.set(xlabel=key, ylabel=contest.unit.title("val"))
    axes.grid(alpha=0.3)
    if len(series) > 1 or level:
        _legend(figure, axes)


def _heat_map(contest: Contest, rows: Sequence[Row], settings: Sequence[str], figure: "Figure") -> None:
    def values(key: str) -> list[str]:
        ordered = sorted(
            rows, key=lambda row: (0, row.varying[key]) if _is_number(row, key) else (1, row.label[key])
        )
        return list(dict.fromkeys(shown(row.varying[key]) for row in ordered))

    down, across = sorted(settings, key=lambda key: len(values(key)))
    axes, unit, ys, xs = figure.subplots(), contest.unit, values(down), values(across)
    means = np.full((len(ys), len(xs)), np.nan)
    for row in rows:
        means[ys.index(row.label[down]), xs.index(row.label[across])] = np.mean(
            [*row.values(f"val/{contest.metric}").values()]
        )
    mesh = axes.pcolormesh(means * unit.scale, cmap="Blues" if contest.higher_is_better else "Blues_r")
    for y, x in np.argwhere(~np.isnan(means)):
        is_dark = sum(mesh.to_rgba(means[y, x] * unit.scale)[:3]) < 1.6
        axes.text(
            x + 0.5,
            y + 0.5,
            unit.number(means[y, x]),
            ha="center",
            va="center",
            color="white" if is_dark else "black",
        )
    slanted: dict[str, Any] = {"rotation": 30, "ha": "right"} if len(xs) * max(map(len, xs)) > 50 else {}
    axes.set_xticks(np.arange(len(xs)) + 0.5, [shortened(each, 24) for each in xs], **slanted)
    axes.set_yticks(np.arange(len(ys)) + 0.5, [shortened(each, 24) for each in ys])
    axes.set(xlabel=across, ylabel=down, title=unit.title("val"), ylim=(len(ys), 0))


def _curves(contest: Contest, figure: "Figure") -> None:
    left, right = figure.subplots(1, 2)
    for number, each in enumerate(contest.standings[:_MOST_LINES]):
        history = [line for run in each.row.completed[:_MOST_RUNS] for line in run.folder.history()]
        _curve(left, history, f"val/{contest.metric}", contest.unit.scale, color=f"C{number}")
        _curve(right, history, "train/loss", 1, color=f"C{number}", label=shortened(each.row.name, 70))
    for axes, title in ((left, contest.unit.title("val")), (right, "train loss")):
        axes.set(ylabel=title, xlabel="epoch")
        axes.locator_params("x", integer=True)
        axes.grid(alpha=0.3)
    if right.lines and 0 < 30 * right.dataLim.y0 < right.dataLim.y1:
        right.set_yscale("log")
        right.minorticks_off()
        right.yaxis.set_major_formatter("{x:g}")
    if len(right.lines) > 1:
        _legend(figure, right)


def _curve(axes: "Axes", history: Sequence[dict], key: str, scale: float, **style: Any) -> None:
    points = defaultdict(list)
    for line in (each for each in history if key in each):
        points[line["epoch"]].append(line[key] * scale)
    if epochs := sorted(points):
        low, mean, high = np.array([(min(points[e]), np.mean(points[e]), max(points[e])) for e in epochs]).T
        axes.plot(epochs, mean, marker="." if len(epochs) < 30 else "", **style)
        axes.fill_between(epochs, low, high, color=style["color"], alpha=0.15, linewidth=0)


def _legend(figure: "Figure", axes: "Axes") -> None:
    handles, labels = axes.get_legend_handles_labels()
    columns = max(1, min(4, 90 // (8 + max(map(len, labels)))))
    figure.legend(handles, labels, loc="outside lower center", ncols=columns, frameon=False)
