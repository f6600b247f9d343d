"""train.log. A run says things before it may write to its folder, so lines are held until then."""

import logging
from contextlib import suppress
from pathlib import Path
from typing import Self

from visionrig.system.console import log


class LogFile(logging.Handler):
    def __init__(self) -> None:
        super().__init__()
        self.setFormatter(logging.Formatter("%(asctime)s %(levelname)s %(message)s", "%Y-%m-%d %H:%M:%S"))
        self._held: list[str] = []
        self._path: Path | None = None

    def __enter__(self) -> Self:
        log.addHandler(self)
        return self

    def __exit__(self, *error: object) -> None:
        log.removeHandler(self)

    def write_to(self, folder: Path) -> None:
        self._path = folder / "train.log"
        self.flush()

    def emit(self, record: logging.LogRecord) -> None:
        self._held.append(self.format(record) + "\n")
        self.flush()

    def flush(self) -> None:
        if self._path and self._held:
            # A full disk is reported by the next checkpoint; a log line is no reason to stop.
            with suppress(OSError), self._path.open("a", encoding="utf-8", errors="backslashreplace") as file:
                file.writelines(self._held)
            self._held.clear()
