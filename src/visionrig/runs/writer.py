"""Everything that training writes and logs as it goes. Only the main rank has a writer."""

import json
import os
from collections.abc import Mapping, Sequence
from typing import Any

from PIL import Image

from visionrig.loggers.logger import Conclusion, Logger, Row
from visionrig.pictures import save_picture
from visionrig.runs import checkpoints
from visionrig.runs.folder import RunFolder
from visionrig.system.storage import write_text


class RunWriter:
    def __init__(self, folder: RunFolder, loggers: Sequence[Logger], step: int) -> None:
        """Go on after `step`. Any later rows are dropped, because they will be written again."""
        self.folder = folder
        self._loggers = loggers
        rows = [row for row in folder.history() if row["step"] <= step]
        file = folder.path / "metrics.jsonl"
        write_text(file, "".join(json.dumps(row) + "\n" for row in rows))
        self._jsonl = file.open("ab", buffering=0)
        for logger in loggers:
            logger.log(rows)

    def log(self, row: Row) -> None:
        line = f"{json.dumps(row)}\n".encode()
        while line:  # A nearly full disk takes only a part, and says so on the next try.
            line = line[self._jsonl.write(line) :]
        for logger in self._loggers:
            logger.log([row])

    def checkpoint(self, state: Mapping[str, Any], total_steps: int, *, best: bool) -> None:
        progress = state["progress"]
        os.fsync(self._jsonl.fileno())  # No checkpoint may be ahead of its rows.
        if best:
            checkpoints.save_best(self.folder, state["best_weights"], progress["best_step"])
        checkpoints.save_last(self.folder, state)
        seconds = {"train": round(progress["seconds"], 3)}
        self.folder.update_result(steps=progress["step"], total_steps=total_steps, seconds=seconds)

    def picture(self, name: str, picture: Image.Image, step: int) -> None:
        file = self.folder.path / f"{name}.png"
        save_picture(picture, file)
        for logger in self._loggers:
            logger.picture(file, step)

    def finish(self, metrics: Mapping[str, float], step: int, **facts: Any) -> None:
        """`facts` are the further fields of result.json."""
        for logger in self._loggers:
            logger.finish(Conclusion(step, facts["best_step"], metrics, facts["chosen"]))
        self.folder.update_result(status="completed", metrics=metrics, steps=step, **facts)
        checkpoints.drop_previous(self.folder)

    def close(self) -> None:
        self._jsonl.close()
