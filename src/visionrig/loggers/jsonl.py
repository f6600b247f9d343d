"""metrics.jsonl, which has a line of JSON for each row of metrics."""

import json
import os
from collections.abc import Iterable
from pathlib import Path

from visionrig.loggers.logger import Row
from visionrig.system.storage import write_text


class JsonlLogger:
    def __init__(self, path: Path, earlier: Iterable[Row]) -> None:
        """The file starts again with only the `earlier` rows."""
        write_text(path, "".join(map(_format_line, earlier)))
        self._file = path.open("ab", buffering=0)

    def log(self, row: Row) -> None:
        line = _format_line(row).encode()
        while line:  # A nearly full disk takes only a part, and says so on the next try.
            line = line[self._file.write(line) :]

    def sync(self) -> None:
        os.fsync(self._file.fileno())

    def close(self) -> None:
        self._file.close()


def _format_line(row: Row) -> str:
    return json.dumps(row) + "\n"
