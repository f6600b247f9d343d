"""The report's figures, each as SVG and as PDF. They show the largest set of rows that can be compared."""

import io
import re
import textwrap
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np
from natsort import natsorted, ns

from visionrig.reports.comparison import Comparison, Question, Ranking
from visionrig.reports.rows import Row
from visionrig.reports.runs import ABSENT
from visionrig.reports.statistics import Estimate
from visionrig.viz.charts import chart
from visionrig.viz.sheets import shorten

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

_WIDTH = 6.0  # inches, which is about the text of a paper
_MOST_ROWS = 20
_MOST_LINES = 8
_MOST_RUNS = 10  # of a row, in its curves
_MOST_SETTINGS = 3  # that get a line plot
_MOST_CELLS = 12  # along a side of the heat map
_COLOURS = 10  # in matplotlib's cycle
_GREY = "#555555"
_DASHES = "-", "--", ":", "-.", (0, (8, 2)), (0, (4, 1, 1, 1, 1, 1)), (0, (1, 3)), (0, (3, 4))
_DODGE = 3.5 / 72  # inches between the error bars of one value
_MARKERS = "osD^vPX*"
_UNDATED: dict[str, Any] = {
    "svg": dict.fromkeys(("Date", "Creator", "Format", "Type")),
    "pdf": {"CreationDate": None},
}


@dataclass(frozen=True)
class Plot:
    name: str  # of its files
    caption: str
    files: dict[str, bytes]  # by suffix


def draw_plots(comparison: Comparison) -> Iterator[Plot]:
    if not comparison.rankings:
        return
    ranking = comparison.main
    question = comparison.question
    means = {tried: mean for row in ranking.rows for tried in row.tried if (mean := tried.means["val"])}
    sizes = {key: len({row.label[key] for row in means}) for key in ranking.rows[0].varying}
    keys = [key for key, size in sizes.items() if size > 1]
    numeric = [key for key in keys if len({row.varying[key] for row in means if _is_number(row, key)}) > 1]
    by_interest = sorted(keys, key=lambda key: (key not in question.baseline, key in numeric, sizes[key]))
    inks = _choose_inks(ranking, [key for key in by_interest if sizes[key] <= _COLOURS])
    gaps = {row: gap for row in ranking.rows if (gap := row.gaps.get("val"))}
    if gaps:
        caption = f"Each row's difference from {question.rival_name}, with its 95 % interval."
        caption += " Validation decides the verdict." + _mention_cut(len(gaps), _MOST_ROWS)
        lines = max(len(_wrap_name(row)) for row in ranking.rows[:_MOST_ROWS])
        height = 1.1 + (0.18 + 0.15 * lines) * min(len(gaps), _MOST_ROWS)
        shown = dict(list(gaps.items())[:_MOST_ROWS])
        yield _render(
            "differences", caption, height, partial(_draw_differences, ranking, shown, question, inks)
        )
    for key in numeric[:_MOST_SETTINGS]:
        draw = partial(_draw_lines, ranking, means, key, [other for other in keys if other != key], inks)
        name = "line_" + re.sub(r"[^\w.]", "_", key)
        yield _render(name, f"Validation {ranking.unit.name} against {ranking.names.title(key)}.", 3.4, draw)
    if len(keys) == 2:
        down, across = sorted(keys, key=sizes.__getitem__)
        if sizes[across] <= _MOST_CELLS and 2 * len(means) > sizes[down] * sizes[across]:
            caption = f"Validation {ranking.unit.name} for each pair of values."
            draw = partial(_draw_heat_map, ranking, means, down, across)
            yield _render("heat_map", caption, 1.2 + 0.4 * sizes[down], draw)
    count = len(ranking.rows)
    caption = "The mean of each row's runs, and their range." + _mention_cut(count, _MOST_LINES)
    height = 2.8 + 0.19 * min(count, _MOST_LINES)
    yield _render("curves", caption, height, partial(_draw_curves, ranking, inks))


def _choose_inks(ranking: Ranking, keys: Sequence[str]) -> dict[Row, str]:
    """A row's colour in all figures tells its value for the first of the keys, or else its rank."""
    rows = [tried for row in ranking.rows for tried in row.tried]
    if not keys:
        leaders = {row: f"C{rank}" for rank, row in enumerate(ranking.rows[:_MOST_LINES])}
        return dict.fromkeys(rows, _GREY) | leaders
    values = natsorted({row.label[keys[0]] for row in rows}, alg=ns.REAL)
    return {row: f"C{values.index(row.label[keys[0]])}" for row in rows}


def _render(name: str, caption: str, height: float, draw: Callable[["Figure"], None]) -> Plot:
    from matplotlib.layout_engine import ConstrainedLayoutEngine

    files = {}
    with chart(_WIDTH, height) as (figure, _):
        draw(figure)
        ConstrainedLayoutEngine().execute(
            figure
        )  # A figure that owns an engine is drawn twice for each file.
        for suffix, metadata in _UNDATED.items():
            file = io.BytesIO()
            figure.savefig(file, format=suffix, metadata=metadata)
            files[suffix] = file.getvalue()
    return Plot(name, caption, files)


def _mention_cut(count: int, most: int) -> str:
    return f" These are the first {most} of {count:,} rows." if count > most else ""


def _wrap_name(row: Row) -> list[str]:
    return textwrap.wrap(shorten(row.name, 110), 40, break_on_hyphens=False)


def _is_number(row: Row, key: str) -> bool:
    return type(row.varying[key]) in (int, float)


def _draw_differences(
    ranking: Ranking, gaps: dict[Row, Estimate], question: Question, inks: dict[Row, str], figure: "Figure"
) -> None:
    axes = figure.subplots()
    scale = ranking.unit.scale
    for place, (row, on_val) in enumerate(gaps.items()):
        ink = inks[row]
        on_test = row.gaps.get("test")
        dots = (
            [(on_val, place - 0.17, ink), (on_test, place + 0.17, "white")]
            if on_test
            else [(on_val, place, ink)]
        )
        for gap, y, fill in dots:
            margin = gap.margin and gap.margin * scale
            axes.errorbar(gap.mean * scale, y, xerr=margin, fmt="o", ms=4, color=ink, mfc=fill, capsize=2)
    # A hopeless row must not squeeze the close ones into a dot.
    reaches = sorted(scale * (abs(gap.mean) + (gap.margin or 0)) for gap in gaps.values())
    near = reaches[len(reaches) // 4]
    if 0 < near < reaches[-1] / 15:
        axes.set_xscale("symlog", linthresh=10 ** np.round(np.log10(near)))
        axes.xaxis.set_major_formatter(lambda value, _: f"{value:g}".replace("-", "−"))
    axes.axvline(0, color="black", linewidth=0.8)
    axes.set_yticks(range(len(gaps)), ["\n".join(_wrap_name(row)) for row in gaps])
    axes.set_ylim(len(gaps) - 0.5, -0.5)
    verdicts = axes.secondary_yaxis("right")
    verdicts.set_yticks(range(len(gaps)), [row.verdict for row in gaps])
    verdicts.tick_params(length=0)
    verdicts.spines["right"].set_visible(False)
    rival = ranking.names.describe(question.baseline) or ranking.rows[0].name
    points = " (points)" if ranking.unit.percent else ""
    title = f"Δ {ranking.unit.name}{points} from {rival if len(rival) < 60 else question.rival_name}"
    parts = "● validation   ○ test" if "test" in ranking.parts else "on validation"
    axes.set_xlabel("\n".join([*textwrap.wrap(title, 48, break_on_hyphens=False), parts]))
    axes.grid(axis="x", alpha=0.3)


def _draw_lines(
    ranking: Ranking,
    means: dict[Row, Estimate],
    key: str,
    others: list[str],
    inks: dict[Row, str],
    figure: "Figure",
) -> None:
    """A line for each combination of the other settings. A search, whose rows share none, gets points."""
    from matplotlib.transforms import ScaledTranslation

    axes = figure.subplots()
    scale = ranking.unit.scale
    rows = sorted((row for row in means if _is_number(row, key)), key=lambda row: row.varying[key])
    lines = defaultdict(list)
    for row in rows:
        lines[row.describe(others)].append(row)
    is_joined = len(lines) <= _MOST_LINES and len(rows) > len(lines)
    series = natsorted(lines.items(), key=lambda line: line[0], alg=ns.REAL) if is_joined else [("", rows)]
    used = Counter[str]()
    for number, (name, points) in enumerate(series):
        ink, *further_inks = {inks[row] for row in points}
        ink = _GREY if further_inks else ink
        bars = axes.errorbar(
            [row.varying[key] for row in points],
            [means[row].mean * scale for row in points],
            [(means[row].margin or np.nan) * scale for row in points],
            color=ink,
            marker=_MARKERS[number],
            linestyle=_next_dashes(used, ink) if is_joined else "",
            markersize=4,
            capsize=2,
            label=shorten(name, 70),
        )
        aside = ScaledTranslation((number - (len(series) - 1) / 2) * _DODGE, 0, figure.dpi_scale_trans)
        for part in bars.get_children():
            part.set_transform(axes.transData + aside)
    # The best row that lacks this setting, such as the baseline of a new method, is a level to beat.
    level = next((row for row in means if row.label[key] == ABSENT), None)
    if level:
        label = shorten(level.name, 70)
        axes.axhline(means[level].mean * scale, color=inks[level], linestyle="--", linewidth=0.8, label=label)
    values = sorted({row.varying[key] for row in rows})
    if values[0] > 0 and values[-1] / values[0] >= 10:
        axes.set_xscale("log")
        axes.minorticks_off()
        axes.xaxis.set_major_formatter("{x:g}")
    if is_joined and len(values) <= _MOST_LINES:
        axes.set_xticks(values, [f"{value:g}" for value in values])
    axes.set(xlabel=ranking.names.title(key), ylabel=ranking.unit.title("val"))
    axes.grid(alpha=0.3)
    if len(series) > 1 or level:
        _add_legend(figure, axes)


def _draw_heat_map(
    ranking: Ranking, means: dict[Row, Estimate], down: str, across: str, figure: "Figure"
) -> None:
    def sort_labels(key: str) -> list[str]:
        """Numbers come first, from low to high, and then words."""
        values = {row.label[key]: row.varying[key] for row in means if _is_number(row, key)}
        return sorted(values, key=values.__getitem__) + sorted({row.label[key] for row in means} - {*values})

    axes = figure.subplots()
    unit = ranking.unit
    names = ranking.names
    ys, xs = sort_labels(down), sort_labels(across)
    cells = np.full((len(ys), len(xs)), np.nan)
    for row, mean in means.items():
        cells[ys.index(row.label[down]), xs.index(row.label[across])] = mean.mean
    mesh = axes.pcolormesh(cells * unit.scale, cmap="Blues" if ranking.higher_is_better else "Blues_r")
    for y, x in np.argwhere(~np.isnan(cells)):
        ink = "white" if sum(mesh.to_rgba(cells[y, x] * unit.scale)[:3]) < 1.6 else "black"
        axes.text(x + 0.5, y + 0.5, unit.number(cells[y, x]), ha="center", va="center", color=ink)
    x_ticks = [shorten(names.value(across, label), 24) for label in xs]
    y_ticks = [shorten(names.value(down, label), 24) for label in ys]
    slanted: dict[str, Any] = {"rotation": 30, "ha": "right"} if len(xs) * max(map(len, x_ticks)) > 50 else {}
    axes.set_xticks(np.arange(len(xs)) + 0.5, x_ticks, **slanted)
    axes.set_yticks(np.arange(len(ys)) + 0.5, y_ticks)
    axes.set(xlabel=names.title(across), ylabel=names.title(down), title=unit.title("val"), ylim=(len(ys), 0))


def _next_dashes(used: Counter[str], ink: str) -> Any:
    """Lines of one colour are told apart by their dashes."""
    used[ink] += 1
    return _DASHES[used[ink] - 1]


def _draw_curves(ranking: Ranking, inks: dict[Row, str], figure: "Figure") -> None:
    left, right = figure.subplots(1, 2)
    used = Counter[str]()
    for row in ranking.rows[:_MOST_LINES]:
        history = [line for run in row.completed[:_MOST_RUNS] for line in run.folder.history()]
        style = {"color": inks[row], "linestyle": _next_dashes(used, inks[row])}
        _draw_curve(left, history, f"val/{ranking.metric}", ranking.unit.scale, **style)
        _draw_curve(right, history, "train/loss", 1, label=shorten(row.name, 70), **style)
    for axes, title in ((left, ranking.unit.title("val")), (right, "train loss")):
        axes.set(ylabel=title, xlabel="epoch")
        axes.locator_params("x", integer=True)
        axes.grid(alpha=0.3)
    if right.lines and 0 < 30 * right.dataLim.y0 < right.dataLim.y1:
        right.set_yscale("log")
        right.minorticks_off()
        right.yaxis.set_major_formatter("{x:g}")
    if len(right.lines) > 1:
        _add_legend(figure, right)


def _draw_curve(axes: "Axes", history: Sequence[dict], key: str, scale: float, **style: Any) -> None:
    by_epoch = defaultdict(list)
    for line in history:
        if key in line:
            by_epoch[line["epoch"]].append(line[key] * scale)
    if by_epoch:
        points = [(epoch, min(values), np.mean(values), max(values)) for epoch, values in by_epoch.items()]
        epochs, low, mean, high = np.array(sorted(points)).T
        axes.plot(epochs, mean, marker="." if len(epochs) < 30 else "", **style)
        axes.fill_between(epochs, low, high, color=style["color"], alpha=0.15, linewidth=0)


def _add_legend(figure: "Figure", axes: "Axes") -> None:
    handles, labels = axes.get_legend_handles_labels()
    columns = max(1, min(4, 90 // (10 + max(map(len, labels)))))
    figure.legend(handles, labels, loc="outside lower center", ncols=columns, frameon=False, handlelength=3)
