"""The comparison as text: for a terminal, Markdown and CSV."""

import re
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path
from statistics import fmean

from visionrig.reports import prose
from visionrig.reports.collect import PARTS
from visionrig.reports.comparison import Comparison, Contest, Standing
from visionrig.reports.estimates import Estimate
from visionrig.reports.question import Question
from visionrig.reports.rows import Row
from visionrig.reports.units import Unit
from visionrig.system.spreadsheet import csv_text


@dataclass(frozen=True)
class Table:
    header: Sequence[str]
    rows: Sequence[Sequence[str]]
    words: int  # how many of the leading columns hold words; the others hold figures
    title: str = ""
    verdicts: Sequence[str] = ()  # of each row
    pages: Sequence[Sequence[tuple[int, Path]]] = ()  # of each row's runs, which are numbered from 1


@dataclass(frozen=True)
class Summary:
    """What every form of the report says."""

    conclusion: str
    remarks: str
    tables: list[Table]
    notes: list[str]
    unfinished: Table


@dataclass(frozen=True)
class Column:
    """One metric on one part, for each row of a contest."""

    part: str
    unit: Unit
    values: list[Estimate | None]


def columns_of(contest: Contest, question: Question) -> list[Column]:
    """The ranking metric first, and then those that were asked for, or else those of the runs' `metrics`."""
    rows = [each.row for each in contest.standings]
    columns = [
        Column(part, contest.unit, [each.scores[part] for each in contest.standings])
        for part in contest.parts
    ]
    for name in question.metrics or dict.fromkeys(name for row in rows for name in row.first.chosen_metrics):
        if name != contest.metric:
            found = {
                part: [row.estimate(f"{part}/{name}".lstrip("/")) for row in rows] for part in (*PARTS, "")
            }
            unit = Unit.of(
                name, question.direction(name, rows), (one for each in found.values() for one in each)
            )
            columns += [Column(part, unit, values) for part, values in found.items() if any(values)]
    return columns


def summarize(comparison: Comparison) -> Summary:
    unfinished = [
        (run.folder.path.name, run.status, " ".join((run.error or "").split()))
        for run in comparison.runs
        if run.status not in ("completed", "pruned")
    ]
    notes = list(prose.notes(comparison))
    if pruned := sum(run.status == "pruned" for run in comparison.runs):
        notes.append(f"The search stopped {pruned:,} of its {len(comparison.runs):,} trials early.")
    tables = [_table(contest, comparison.question) for contest in comparison.contests]
    return Summary(
        prose.conclusion(comparison),
        " ".join(prose.remarks(comparison)),
        tables,
        notes,
        Table(("job", "status", "cause"), unfinished, 3),
    )


def _table(contest: Contest, question: Question) -> Table:
    standings = contest.standings
    cells: list[tuple[str, list[str]]] = [
        (key, [each.row.label[key] for each in standings]) for key in standings[0].row.varying
    ]
    if len(contest.ranked) > 1 or (question.baseline and contest.ranked):
        cells.append(("verdict", [each.verdict for each in standings]))
    if any(each.row.is_dropped for each in standings):
        cells.append(("dropped", list(map(_when_dropped, standings))))
    words = len(cells)
    cells.append(("n", [str(each.row.n) for each in standings]))
    for column in columns_of(contest, question):
        cells.append((column.unit.title(column.part), list(map(column.unit.with_margin, column.values))))
        differences = [each.differences.get(column.part) for each in standings]
        if column.unit is contest.unit and any(differences):
            cells.append((f"Δ {column.part}", [column.unit.with_margin(each, "+") for each in differences]))
    header, body = zip(*cells, strict=True)
    title = f"Shown apart: {contest.why_apart}" if contest.why_apart else ""
    verdicts, pages = [each.verdict for each in standings], [_pages(each.row) for each in standings]
    return Table(header, list(zip(*body, strict=True)), words, title, verdicts, pages)


def _pages(row: Row) -> list[tuple[int, Path]]:
    return list(enumerate((run.folder.page for run in row.completed if run.folder.predictions.exists()), 1))


def _when_dropped(standing: Standing) -> str:
    return f"after {standing.row.first.dropped_after} seeds" if standing.row.is_dropped else ""


def markdown(summary: Summary) -> str:
    blocks = [_markdown_text(each) for each in (summary.conclusion, summary.remarks) if each]
    for each in summary.tables:
        blocks += [f"## {_markdown_text(each.title)}"] if each.title else []
        blocks.append(_markdown_table(each))
    blocks += [_markdown_text(" ".join(summary.notes))] if summary.notes else []
    if summary.unfinished.rows:
        blocks += ["## Jobs without a result", _markdown_table(summary.unfinished)]
    return "\n\n".join(blocks) + "\n"


def _markdown_table(shown: Table) -> str:
    rule = ["---" if number < shown.words else "---:" for number in range(len(shown.header))]
    first, *others = (list(map(_markdown_text, row)) for row in (shown.header, *shown.rows))
    return "\n".join(f"| {' | '.join(cells)} |" for cells in (first, rule, *others))


def _markdown_text(text: str) -> str:
    escaped = re.sub(r"[\\`*|\[\]$~]|(?<![^\W_])_|_(?![^\W_])", r"\\\g<0>", text)
    return escaped.replace("&", "&amp;").replace("<", "&lt;").replace(">", "&gt;").replace("\n", " ")


def csv(comparison: Comparison) -> str:
    return csv_text(figures(comparison, lambda row: row.label.values()))


def figures(comparison: Comparison, settings: Callable[[Row], Iterable[object]]) -> list[list[object]]:
    """A header and the rows at full precision, with the mean of every other metric too."""
    rows = comparison.rows
    others = list(dict.fromkeys(name for row in rows for run in row.completed for name in run.metrics))
    columns = [
        f"{part}{kind}_{name}"
        for kind in ("", "_diff")
        for part in PARTS
        for name in ("mean", "std", "low", "high")
    ]
    lines: list[list[object]] = [
        [*(rows[0].label if rows else ()), "n", "unfinished", "metric", *columns, "verdict", *others]
    ]
    listed = [(each, contest.metric) for contest in comparison.contests for each in contest.standings]
    for standing, metric in listed + [
        (Standing(row, {}, [row]), row.first.monitor) for row in rows if not row.n
    ]:
        row = standing.row
        line: list[object] = [*settings(row), row.n, len(row.runs) - len(row.completed), metric]
        for value in [*map(standing.scores.get, PARTS), *map(standing.differences.get, PARTS)]:
            line += [value.mean, value.std, *(value.interval or (None, None))] if value else [None] * 4
        means = (fmean(values.values()) if (values := row.values(name)) else None for name in others)
        lines.append([*line, standing.verdict, *means])
    return lines
