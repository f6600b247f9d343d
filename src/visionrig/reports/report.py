"""A report over run folders, in the terminal and on disk."""

import base64
import os
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from urllib.parse import quote

from visionrig.errors import UserError, indented, some
from visionrig.reports.comparison import Comparison, Question, compare
from visionrig.reports.render import tables
from visionrig.reports.render.plots import draw_plots
from visionrig.reports.runs import Run, read_choice
from visionrig.runs.folder import RunFolder
from visionrig.system.console import align_columns, log, say
from visionrig.system.spreadsheet import csv_text
from visionrig.system.storage import HeldOpen, replacing
from visionrig.viz.page import render_template

_MOST_PRINTED = 30
_FIGURES = "report_figures"


def write_report(
    runs: Sequence[Run], out: Path, question: Question | None = None, latex: bool = False
) -> None:
    comparison = compare(runs, question)
    summary = tables.summarize(comparison)
    if choice := read_choice(out)[1]:
        summary = replace(summary, conclusion=choice, remarks="")
    # In a run's own folder, report.html is the run's page.
    page = out / ("comparison.html" if RunFolder(out).predictions.exists() else "report.html")
    files = _render_files(comparison, summary, page, latex)
    held_open = []
    for name, content in files.items():
        (out / name).parent.mkdir(parents=True, exist_ok=True)
        try:
            with replacing(out / name) as file:
                file.write(content)
        except HeldOpen:
            held_open.append(out / name)
    for pattern in ("differences.*", "line_*", "heat_map.*", "curves.*"):
        for figure in (out / _FIGURES).glob(pattern):
            if figure.suffix in (".svg", ".pdf") and f"{_FIGURES}/{figure.name}" not in files:
                figure.unlink()  # An earlier report's figure would mislead.
    _print_summary(summary)  # This comes after the files, because a reader such as `head` may close the pipe.
    if not latex and (out / "report.tex").exists():
        log.warning("report.tex is from an earlier report. To renew it, run visionrig report with --latex.")
    figures = f" and {_FIGURES}/" if any(name.startswith(_FIGURES) for name in files) else ""
    say(f"Report: {page}, and beside it .md, .csv{', .tex' if latex else ''}{figures}")
    if held_open:
        raise UserError(
            f"Another program has {some(held_open)} open, so that is out of date. "
            "Close it, and write the report again with: visionrig report DIR"
        )


def _render_files(
    comparison: Comparison, summary: tables.Summary, page: Path, latex: bool
) -> dict[str, bytes]:
    plots = list(draw_plots(comparison))
    figures = [(plot, base64.b64encode(plot.files["svg"]).decode()) for plot in plots]
    place = {"title": page.parent.resolve().name, "folder": _FIGURES, "link": partial(_link, page)}
    texts = {
        "report.md": tables.format_markdown(summary),
        "report.csv": csv_text(tables.list_figures(comparison, as_text=True)),
        page.name: render_template("comparison.html", summary=summary, figures=figures, **place),
    }
    if latex:
        texts["report.tex"] = tables.format_latex(comparison)
    files = {name: text.encode(errors="backslashreplace") for name, text in texts.items()}
    for plot in plots:
        files |= {f"{_FIGURES}/{plot.name}.{suffix}": content for suffix, content in plot.files.items()}
    return files


def _link(page: Path, target: Path) -> str:
    """It is relative where it can be, so that it survives a move of the folder."""
    if page.resolve().drive != target.resolve().drive:
        return target.resolve().as_uri()
    return quote(os.fsencode(Path(os.path.relpath(target.resolve(), page.parent.resolve())).as_posix()))


def _print_summary(summary: tables.Summary) -> None:
    say(f"\n{summary.conclusion}", "bold")
    if summary.remarks:
        say(summary.remarks)
    room = _MOST_PRINTED
    for table in summary.tables:
        if room > 0:
            heading = [table.title] if table.title else []
            say("\n".join([*heading, "", *align_columns(table.header, table.rows[:room], table.words), ""]))
        room -= len(table.rows)
    if room < 0:
        say(f"… and {-room:,} more rows.")
    if summary.notes:
        say(summary.notes)
    if summary.unfinished.rows:
        jobs = (": ".join(filter(None, job)) for job in summary.unfinished.rows)
        say(f"{summary.unfinished.title}:{indented(jobs, _MOST_PRINTED)}")
