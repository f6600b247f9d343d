"""A report over run folders, in the terminal and on disk."""

import base64
import os
from collections.abc import Sequence
from functools import partial
from pathlib import Path
from urllib.parse import quote

from visionrig.errors import UserError, indented, some
from visionrig.reports import tables
from visionrig.reports.collect import Run
from visionrig.reports.comparison import Comparison, compare
from visionrig.reports.latex import paper_tables
from visionrig.reports.plots import plots
from visionrig.reports.question import Question
from visionrig.runs.folder import RunFolder
from visionrig.system.console import aligned, log, say
from visionrig.system.storage import HeldOpen, replacing
from visionrig.viz.page import rendered

_MOST_PRINTED = 30
_FIGURES = "report_figures"


def report(runs: Sequence[Run], out: Path, question: Question | None = None, *, latex: bool = False) -> None:
    comparison = compare(runs, question)
    summary = tables.summarize(comparison)
    # In a run's own folder, report.html is the run's page.
    page = "comparison.html" if RunFolder(out).predictions.exists() else "report.html"
    files, held = _files(comparison, summary, out / page, latex), []
    for name, content in files.items():
        (out / name).parent.mkdir(parents=True, exist_ok=True)
        try:
            with replacing(out / name) as file:
                file.write(content)
        except HeldOpen:
            held.append(out / name)
    # An earlier report's would mislead.
    for pattern in ("differences.*", "line_*", "heat_map.*", "curves.*"):
        for stale in (out / _FIGURES).glob(pattern):
            if stale.suffix in (".svg", ".pdf") and f"{_FIGURES}/{stale.name}" not in files:
                stale.unlink()
    _print(summary)  # only now, as a reader such as `head` may close the pipe
    if not latex and (out / "report.tex").exists():
        log.warning("report.tex is from an earlier report. To renew it, run visionrig report with --latex.")
    figures = f" and {_FIGURES}/" if any(name.startswith(_FIGURES) for name in files) else ""
    say(f"Report: {out / page}, and beside it .md, .csv{', .tex' if latex else ''}{figures}")
    if held:
        raise UserError(
            f"Another program has {some(held)} open, so that is out of date. "
            "Close it, and write the report again with: visionrig report DIR"
        )


def _files(comparison: Comparison, summary: tables.Summary, page: Path, latex: bool) -> dict[str, bytes]:
    drawn = list(plots(comparison))
    figures = [(each, base64.b64encode(each.files["svg"]).decode()) for each in drawn]
    title, link = page.parent.resolve().name, partial(_link, page)
    texts = {
        "report.md": tables.markdown(summary),
        "report.csv": tables.csv(comparison),
        page.name: rendered(
            "comparison.html", title=title, summary=summary, figures=figures, folder=_FIGURES, link=link
        ),
        **({"report.tex": paper_tables(comparison)} if latex else {}),
    }
    return {name: text.encode(errors="backslashreplace") for name, text in texts.items()} | {
        f"{_FIGURES}/{each.name}.{suffix}": content
        for each in drawn
        for suffix, content in each.files.items()
    }


def _link(page: Path, target: Path) -> str:
    """It is relative where it can be, so that it survives a move of the folder."""
    if page.resolve().drive != target.resolve().drive:
        return target.resolve().as_uri()
    return quote(os.fsencode(Path(os.path.relpath(target.resolve(), page.parent.resolve())).as_posix()))


def _print(summary: tables.Summary) -> None:
    say(f"\n{summary.conclusion}", "bold")
    if summary.remarks:
        say(summary.remarks)
    room = _MOST_PRINTED
    for table in summary.tables:
        if room > 0:
            say(
                "\n".join(
                    [
                        *filter(None, [table.title]),
                        "",
                        *aligned(table.header, table.rows[:room], table.words),
                        "",
                    ]
                )
            )
        room -= len(table.rows)
    if room < 0:
        say(f"… and {-room:,} more rows.")
    if summary.notes:
        say(" ".join(summary.notes))
    if summary.unfinished.rows:
        jobs = (": ".join(filter(None, job)) for job in summary.unfinished.rows)
        say(f"Jobs without a result:{indented(jobs, _MOST_PRINTED)}")
