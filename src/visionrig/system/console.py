"""What people read: the log, and progress bars where there is a terminal to draw them on."""

import logging
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager

from rich import progress
from rich.cells import cell_len
from rich.console import Console

# Markup is off: class and file names are the user's, and must come out as they are.
console = Console(markup=False, highlight=False, emoji=False, soft_wrap=True)
log = logging.getLogger("visionrig")


def say(text: str, style: str | None = None) -> None:
    """Print a line. What the output's encoding lacks, as a Windows code page lacks arrows, is escaped."""
    if _handler.relay:
        _handler.relay(text, style)
        return
    console.print(text.encode(console.encoding, "backslashreplace").decode(console.encoding), style=style)


def align_columns(header: Sequence[str], rows: Sequence[Sequence[str]], words: int) -> list[str]:
    """The lines of a table whose first `words` columns hold words, and whose others hold figures."""
    columns = []
    for number, cells in enumerate(zip(header, *rows, strict=True)):
        width = max(map(cell_len, cells))
        pad = str.ljust if number < words else str.rjust
        # A wide character takes two places on the screen.
        title, *body = (pad(cell, width + len(cell) - cell_len(cell)) for cell in cells)
        columns.append([title, "-" * width, *body])
    return ["  ".join(line).rstrip() for line in zip(*columns, strict=True)]


class _ConsoleHandler(logging.Handler):
    muted = False
    quiet = False
    prefix = ""
    relay: Callable[[str, str | None], None] | None = None

    def emit(self, record: logging.LogRecord) -> None:
        warning = record.levelno >= logging.WARNING
        if self.muted or (self.quiet and not warning):
            return
        text = f"{self.prefix}{'warning: ' if warning else ''}{record.getMessage()}"
        say(text, "yellow" if warning else None)


_handler = _ConsoleHandler(logging.INFO)
log.addHandler(_handler)
log.setLevel(logging.DEBUG)  # DEBUG reaches a run's log file only
log.propagate = False


@contextmanager
def recording_log() -> Iterator[list[tuple[int, str]]]:
    """The list gets the level and the text of each message."""
    said = []

    def note(record: logging.LogRecord) -> bool:
        said.append((record.levelno, record.getMessage()))
        return True

    log.addFilter(note)
    try:
        yield said
    finally:
        log.removeFilter(note)


@contextmanager
def console_log(*, muted: bool = False, quiet: bool | None = None, prefix: str = "") -> Iterator[None]:
    """On the console, show none of the log, or only its warnings, or each line after a prefix.

    Jobs that have a prefix draw no bars.
    """
    before = _handler.muted, _handler.quiet, _handler.prefix
    _handler.muted = muted or before[0]
    _handler.quiet = before[1] if quiet is None else quiet
    _handler.prefix = prefix or before[2]
    try:
        yield
    finally:
        _handler.muted, _handler.quiet, _handler.prefix = before


def relay_lines(send: Callable[[str, str | None], None] | None) -> None:
    """From now on, hand each line and its style to another process, which prints it."""
    _handler.relay = send


@contextmanager
def progress_bar(
    title: str, total: float | None, done: int = 0, *, shown: bool = True
) -> Iterator[Callable[..., None]]:
    """Yield `advance(amount, note="")`. The bar disappears at the end, and never reaches a pipe."""
    bar = progress.Progress(
        progress.TextColumn("{task.description}", markup=False),
        progress.BarColumn(),
        progress.TaskProgressColumn(),
        progress.TextColumn("{task.fields[note]}", markup=False),
        progress.TimeElapsedColumn() if total is None else progress.TimeRemainingColumn(),
        progress.TextColumn("so far" if total is None else "left"),
        console=console,
        transient=True,
        refresh_per_second=4,
    )
    if not (shown and console.is_terminal and console.file.isatty()) or _handler.prefix or _handler.relay:
        yield lambda amount, note="": None
        return
    with bar:
        task = bar.add_task(title, total=total, completed=done, note="")
        yield lambda amount, note="": bar.update(task, advance=amount, note=note)
