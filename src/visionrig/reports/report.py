"""A report over run folders, in the terminal and on disk."""

import base64
from collections.abc import Sequence
from pathlib import Path

import jinja2

from visionrig.console import console
from visionrig.errors import indented
from visionrig.reports import tables
from visionrig.reports.collect import Run
from visionrig.reports.comparison import Group, compare
from visionrig.reports.latex import paper_table
from visionrig.reports.plots import overview
from visionrig.storage import write_text

_MOST_PRINTED = 30
_PIPE_WIDTH = 250


def report(runs: Sequence[Run], out: Path, *, latex: bool = False) -> None:
    groups = compare(runs)
    summary = tables.summarize(groups, runs)
    _write(groups, summary, out, latex)
    _print(summary)
    console.print(f"Report: {out / 'report.html'}, and beside it .md, .csv{' and .tex' * latex}")


def _write(groups: Sequence[Group], summary: tables.Summary, out: Path, latex: bool) -> None:
    out.mkdir(parents=True, exist_ok=True)
    write_text(out / "report.md", tables.markdown(summary))
    write_text(out / "report.csv", tables.csv(groups))
    if latex:
        write_text(out / "report.tex", paper_table(groups))
    scored = [group for group in groups if group.n]
    picture = base64.b64encode(overview(scored).encode()).decode() if scored else ""
    page = jinja2.Template(Path(__file__).with_name("page.html").read_text("utf-8"), autoescape=True)
    write_text(out / "report.html", page.render(title=out.resolve().name, summary=summary, picture=picture))


def _print(summary: tables.Summary) -> None:
    if summary.rows:
        table = tables.terminal(summary, _MOST_PRINTED)
        wide = None if console.is_terminal else console.options.update(width=_PIPE_WIDTH)
        for line in console.render_lines(table, wide, pad=False):
            console.print("".join(segment.text for segment in line).rstrip())
    if len(summary.rows) > _MOST_PRINTED:
        console.print(f"… and {len(summary.rows) - _MOST_PRINTED:,} more rows.")
    console.print(" ".join(summary.notes))
    if summary.unfinished:
        jobs = (f"{job}: {status}" + f": {cause}" * bool(cause) for job, status, cause in summary.unfinished)
        console.print(f"Jobs without a result:{indented(jobs, _MOST_PRINTED)}")
