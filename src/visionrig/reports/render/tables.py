"""The comparison as tables: for a page or a terminal, and as Markdown, CSV and LaTeX."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import chain
from pathlib import Path
from statistics import fmean

from natsort import natsorted, ns

from visionrig.errors import some
from visionrig.reports.comparison import Comparison, Question, Ranking
from visionrig.reports.render import prose
from visionrig.reports.render.units import Unit
from visionrig.reports.rows import Row
from visionrig.reports.runs import ABSENT, PARTS
from visionrig.reports.statistics import Estimate
from visionrig.viz.page import Table

_LATEX_ESCAPES = {
    "\\": r"\textbackslash{}",
    "~": r"\textasciitilde{}",
    "^": r"\textasciicircum{}",
    "–": "--",
    **{sign: f"${sign}$" for sign in "<>|"},
    **{sign: f"{{{sign}}}" for sign in "[]"},
    **{sign: f"\\{sign}" for sign in "&%$#_{}"},
}


@dataclass(frozen=True)
class RankingTable(Table):
    verdicts: Sequence[str] = ()  # of each row
    pages: Sequence[Sequence[Path]] = ()  # of each row's runs


@dataclass(frozen=True)
class Summary:
    """What every form of the report says."""

    conclusion: str
    remarks: str
    tables: list[RankingTable]
    notes: str
    unfinished: RankingTable


@dataclass(frozen=True)
class _Column:
    """One metric on one part, for each row of a ranking."""

    part: str
    unit: Unit
    values: list[Estimate | None]


def summarize(comparison: Comparison) -> Summary:
    unfinished = [
        (run.folder.path.name, run.status, " ".join((run.error or "").split()))
        for run in comparison.runs
        if run.status not in ("completed", "pruned")
    ]
    return Summary(
        prose.write_conclusion(comparison),
        " ".join(prose.write_remarks(comparison)),
        [_tabulate(ranking, comparison.question) for ranking in comparison.rankings],
        " ".join(prose.write_notes(comparison)),
        RankingTable("Jobs without a result", ("job", "status", "cause"), unfinished, words=3),
    )


def _list_columns(ranking: Ranking, question: Question) -> list[_Column]:
    """The ranking metric first, and then those that were asked for, or else those of the runs' `metrics`."""
    rows = ranking.rows
    columns = [_Column(part, ranking.unit, [row.means[part] for row in rows]) for part in ranking.parts]
    for name in question.metrics or dict.fromkeys(name for row in rows for name in row.first.chosen_metrics):
        if name != ranking.metric:
            keys = {part: f"{part}/{name}" for part in PARTS} | {"": name}
            means = {part: [row.estimate(key) for row in rows] for part, key in keys.items()}
            unit = Unit.of(
                name, question.find_direction(name, rows), chain(*means.values()), ranking.names.title(name)
            )
            columns += [_Column(part, unit, values) for part, values in means.items() if any(values)]
    return columns


def _tabulate(ranking: Ranking, question: Question) -> RankingTable:
    rows = ranking.rows
    verdicts = [row.verdict for row in rows]
    columns = [[ranking.names.title(key), *(row.show(key) for row in rows)] for key in rows[0].varying]
    if len(ranking.validated) > 1 or (question.baseline and ranking.validated):
        columns.append(["verdict", *verdicts])
    if any(row.is_dropped for row in rows):
        whens = (f"after {row.first.dropped_after} seeds" if row.is_dropped else "" for row in rows)
        columns.append(["dropped", *whens])
    words = len(columns)
    columns.append(["n", *(str(row.n) for row in rows)])
    for column in _list_columns(ranking, question):
        columns.append([column.unit.title(column.part), *map(column.unit.with_margin, column.values)])
        gaps = [row.gaps.get(column.part) for row in rows]
        if column.unit is ranking.unit and any(gaps):
            columns.append([f"Δ {column.part}", *(column.unit.with_margin(gap, "+") for gap in gaps)])
    header, *lines = zip(*columns, strict=True)
    title = f"Shown apart: {ranking.why_apart}" if ranking.why_apart else ""
    pages = [[run.folder.page for run in row.completed if run.folder.predictions.exists()] for row in rows]
    return RankingTable(title, header, lines, words, verdicts=verdicts, pages=pages)


def list_figures(comparison: Comparison, *, as_text: bool) -> list[list[object]]:
    """report.csv's header and rows at full precision. `as_text` writes the settings as the tables do."""
    rows = comparison.rows
    metrics = list(dict.fromkeys(name for row in rows for run in row.completed for name in run.metrics))
    kinds = [*PARTS, *(f"{part}_diff" for part in PARTS)]
    figures = [f"{kind}_{name}" for kind in kinds for name in ("mean", "std", "low", "high")]
    settings = rows[0].varying if rows else ()
    lines: list[list[object]] = [[*settings, "n", "unfinished", "metric", *figures, "verdict", *metrics]]
    ranked = [(row, ranking.metric) for ranking in comparison.rankings for row in ranking.rows]
    for row, metric in ranked + [(row, row.first.monitor) for row in rows if not row.n]:
        line = [
            *(row.label if as_text else row.varying).values(),
            row.n,
            len(row.runs) - len(row.completed),
            metric,
        ]
        for value in [*map(row.means.get, PARTS), *map(row.gaps.get, PARTS)]:
            line += [value.mean, value.std, *(value.interval or (None, None))] if value else [None] * 4
        means = (fmean(values) if values else None for values in map(row.list_values, metrics))
        lines.append([*line, row.verdict, *means])
    return lines


def format_markdown(summary: Summary) -> str:
    blocks = [_escape_markdown(summary.conclusion), _escape_markdown(summary.remarks)]
    blocks += map(_format_markdown_table, summary.tables)
    blocks.append(_escape_markdown(summary.notes))
    if summary.unfinished.rows:
        blocks.append(_format_markdown_table(summary.unfinished))
    return "\n\n".join(filter(None, blocks)) + "\n"


def _format_markdown_table(table: Table) -> str:
    rule = ["---" if number < table.words else "---:" for number in range(len(table.header))]
    lines = [f"| {' | '.join(map(_escape_markdown, cells))} |" for cells in (table.header, rule, *table.rows)]
    return "\n".join([f"## {_escape_markdown(table.title)}\n", *lines] if table.title else lines)


def _escape_markdown(text: str) -> str:
    escaped = re.sub(r"[\\`*|\[\]$~]|(?<![^\W_])_|_(?![^\W_])", r"\\\g<0>", text)
    return escaped.replace("&", "&amp;").replace("<", "&lt;").replace(">", "&gt;").replace("\n", " ")


def format_latex(comparison: Comparison) -> str:
    """A table for a paper, for each set of rows that can be compared."""
    rankings = enumerate(comparison.rankings, start=1)
    tables = (
        _format_latex_table(ranking, comparison.question, f"tab:results{number}")
        for number, ranking in rankings
    )
    return "\n".join(["% Needs the booktabs package.", *chain(*tables)]) + "\n"


def _format_latex_table(ranking: Ranking, question: Question, label: str) -> Iterator[str]:
    """To fit a paper's column, it leaves tuned settings to comments, and a common `n` to the caption."""
    columns = _list_columns(ranking, question)
    settings = [key for key in ranking.rows[0].varying if key not in question.best_of]
    counts = ["$n$"] if len({row.n for row in ranking.rows}) > 1 else []
    gap_parts = ranking.parts[-1:] if question.baseline else []
    header = [_escape_latex(ranking.names.title(key)) for key in settings] + counts
    header += [_escape_latex(column.unit.title(column.part)) for column in columns]
    header += [rf"$\Delta$ {part}" for part in gap_parts]
    yield from (r"\begin{table}", r"\centering\small")
    yield rf"\caption{{{' '.join(_write_caption(ranking, question, columns))}}}"
    yield rf"\label{{{label}}}"
    yield rf"\begin{{tabular}}{{{('l' * len(settings)).ljust(len(header), 'r')}}}"
    yield from (r"\toprule", " & ".join(header) + r" \\", r"\midrule")
    for number, row in sorted(enumerate(ranking.rows), key=lambda pair: pair[1].verdict != "baseline"):
        cells = [_escape_latex(row.show(key)) for key in settings] + ([str(row.n)] if counts else [])
        for column in columns:
            is_judged = column.unit is ranking.unit and column.part == "val"
            cell = _format_latex_cell(column.values[number], column.unit, bold=is_judged and number == 0)
            cells.append(cell + _format_latex_marks(row) if is_judged else cell)
        cells += [_format_latex_cell(row.gaps.get(part), ranking.unit, sign="+") for part in gap_parts]
        yield " & ".join(cells) + r" \\" + (f" % {' '.join(row.name.split())}" if question.best_of else "")
    yield from (r"\bottomrule", r"\end{tabular}", r"\end{table}")


def _write_caption(ranking: Ranking, question: Question, columns: Sequence[_Column]) -> Iterator[str]:
    rows = ranking.rows
    counts = {row.n for row in rows}
    runs = "$n$ runs" if len(counts) > 1 else "1 run" if counts == {1} else f"{min(counts)} runs"
    means = (mean for column in columns if column.part for mean in column.values)
    noises = [mean.noise for mean in means if mean and mean.noise]
    covered = "seeds and images" if all(noise.covers_images for noise in noises) else "seeds"
    yield f"Means over {runs}" + (rf", $\pm$ half of the 95\,\% interval over {covered}." if noises else ".")
    for key in question.best_of:
        tried = {frozenset(other.show(key) for other in row.tried) for row in rows} - {frozenset([ABSENT])}
        name = ranking.names.title(key)
        if len(tried) == 1:
            values = some(natsorted(tried.pop(), alg=ns.REAL))
            yield _escape_latex(f"Where it applies, {name} was chosen on validation among {values}.")
        else:
            yield _escape_latex(
                f"{name} was chosen on validation, but not among the same values for all rows."
            )
    if ranking.validated:
        yield "Bold is the best on validation."
    verdicts = {row.verdict for row in rows if row.rival}
    rival = question.rival_name
    if verdicts.intersection(prose.CLEAR):
        yield rf"$^*$ differs from {rival} on validation ($p < 0.05$, corrected by Holm's method)."
    elif verdicts == {"within noise"}:
        yield f"No row can be told from {rival} on validation."
    if any(row.has_kept_runs for row in rows):
        yield r"$^\dagger$ includes runs with earlier code or data."


def _format_latex_cell(value: Estimate | None, unit: Unit, *, bold: bool = False, sign: str = "") -> str:
    if value is None:
        return "--"
    mean = unit.number(value.mean, sign).replace("−", "$-$")
    mean = rf"\textbf{{{mean}}}" if bold else mean
    return mean if value.margin is None else rf"{mean} $\pm$ {unit.number(value.margin)}"


def _format_latex_marks(row: Row) -> str:
    marks = ("*" if row.verdict in prose.CLEAR else "") + (r"\dagger" if row.has_kept_runs else "")
    return rf"\rlap{{$^{{{marks}}}$}}" if marks else ""


def _escape_latex(text: str) -> str:
    return "".join(_LATEX_ESCAPES.get(letter, letter) for letter in text)
