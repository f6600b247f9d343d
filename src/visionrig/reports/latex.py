"""The comparison as a table for a paper: the settings, and the scores with their intervals."""

from collections.abc import Iterator, Sequence

from natsort import natsorted, ns

from visionrig.errors import some
from visionrig.reports.columns import ABSENT
from visionrig.reports.comparison import Comparison, Contest, Standing
from visionrig.reports.estimates import Estimate
from visionrig.reports.question import Question
from visionrig.reports.tables import Column, columns_of
from visionrig.reports.units import Unit

_CLEAR = ("better", "worse")
_ESCAPES = {
    "\\": r"\textbackslash{}",
    "~": r"\textasciitilde{}",
    "^": r"\textasciicircum{}",
    "–": "--",
    **{sign: f"${sign}$" for sign in "<>|"},
    **{sign: f"{{{sign}}}" for sign in "[]"},
    **{sign: f"\\{sign}" for sign in "&%$#_{}"},
}


def paper_tables(comparison: Comparison) -> str:
    """One for each set of rows that can be compared."""
    lines = [line for contest in comparison.contests for line in _table(contest, comparison.question)]
    return "\n".join(["% Needs the booktabs package.", *lines]) + "\n"


def _table(contest: Contest, question: Question) -> list[str]:
    """To fit a paper's column, it leaves tuned settings to comments, and a common `n` to the caption."""
    standings, columns = contest.standings, columns_of(contest, question)
    settings = [key for key in standings[0].row.label if key not in question.best_of]
    cells = [[_text(key), *(_text(each.row.label[key]) for each in standings)] for key in settings]
    if len({each.row.n for each in standings}) > 1:
        cells.append(["$n$", *(str(each.row.n) for each in standings)])
    for column in columns:
        ranks = column.unit is contest.unit and column.part == "val"
        figures = (
            _cell(value, column.unit, ranks and each in contest.ranked[:1]) + (_marks(each) if ranks else "")
            for value, each in zip(column.values, standings, strict=True)
        )
        cells.append([_text(column.unit.title(column.part)), *figures])
    if question.baseline and contest.parts:
        part = contest.parts[-1]
        gaps = (_cell(each.differences.get(part), contest.unit, False, "+") for each in standings)
        cells.append([rf"$\Delta$ {part}", *gaps])
    header, *rows = (" & ".join(row) + r" \\" for row in zip(*cells, strict=True))
    lines = sorted(zip(standings, rows, strict=True), key=lambda pair: pair[0].verdict != "baseline")
    return [
        r"\begin{table}",
        r"\centering\small",
        rf"\caption{{{' '.join(_caption(contest, question, columns))}}}",
        rf"\begin{{tabular}}{{{'l' * len(settings)}{'r' * (len(cells) - len(settings))}}}",
        r"\toprule",
        header,
        r"\midrule",
        *(row + (f" % {' '.join(each.row.name.split())}" if question.best_of else "") for each, row in lines),
        r"\bottomrule",
        r"\end{tabular}",
        r"\end{table}",
    ]


def _marks(standing: Standing) -> str:
    marks = "*" * (standing.verdict in _CLEAR) + r"\dagger" * standing.row.has_kept_runs
    return rf"\rlap{{$^{{{marks}}}$}}" if marks else ""


def _caption(contest: Contest, question: Question, columns: Sequence[Column]) -> Iterator[str]:
    standings = contest.standings
    counts = {each.row.n for each in standings}
    runs = "$n$ runs" if len(counts) > 1 else f"{min(counts)} run{'s' * (min(counts) > 1)}"
    noises = [value.noise for each in columns if each.part for value in each.values if value and value.noise]
    covered = "seeds and images" if all(noise.covers_images for noise in noises) else "seeds"
    yield f"Means over {runs}" + (rf", $\pm$ half of the 95\,\% interval over {covered}." if noises else ".")
    for key in question.best_of:
        tried = {frozenset(row.label[key] for row in each.tried) for each in standings} - {
            frozenset([ABSENT])
        }
        if len(tried) == 1:
            values = some(natsorted(min(tried), alg=ns.REAL))
            yield _text(f"Where it applies, {key} was chosen on validation among {values}.")
        else:
            yield _text(f"{key} was chosen on validation, but not among the same values for all rows.")
    if contest.ranked:
        yield "Bold is the best on validation."
    if any(each.rival for each in standings):
        rival = "its baseline" if question.baseline else "the best row"
        if any(each.verdict in _CLEAR for each in standings):
            yield rf"$^*$ differs from {rival} on validation ($p < 0.05$, corrected by Holm's method)."
        elif all(each.verdict == "within noise" for each in standings if each.rival):
            yield f"No row can be told from {rival} on validation."
    if any(each.row.has_kept_runs for each in standings):
        yield r"$^\dagger$ includes runs with earlier code or data."


def _cell(value: Estimate | None, unit: Unit, bold: bool, sign: str = "") -> str:
    if value is None:
        return "--"
    mean = unit.number(value.mean, sign).replace("−", "$-$")
    mean = rf"\textbf{{{mean}}}" if bold else mean
    return mean if value.margin is None else rf"{mean} $\pm$ {unit.number(value.margin)}"


def _text(cell: str) -> str:
    return "".join(_ESCAPES.get(letter, letter) for letter in cell)
