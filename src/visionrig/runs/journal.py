"""Everything that training writes as it goes. Only the leading rank has a journal."""

import json
import os
from collections.abc import Mapping
from typing import Any

from PIL import Image

from visionrig.runs import checkpoints, pictures
from visionrig.runs.board import Board
from visionrig.runs.folder import RunFolder
from visionrig.runs.summary import board_row
from visionrig.storage import write_text


class Journal:
    def __init__(self, folder: RunFolder, step: int) -> None:
        """Go on after `step`, dropping any later rows: they will be written again."""
        self.folder = folder
        rows = [row for row in folder.history() if row["step"] <= step]
        path = folder.path / "metrics.jsonl"
        write_text(path, "".join(map(_line, rows)))
        self._board = Board(folder.path / "tensorboard", board_row(folder))
        self._metrics = path.open("ab", buffering=0)
        for row in rows:
            self._plot(row)

    def row(self, row: Mapping[str, float]) -> None:
        line = _line(row).encode()
        while line:  # a nearly full disk takes only a part, and says so on the next try
            line = line[self._metrics.write(line) :]
        self._plot(row)

    def checkpoint(self, state: Mapping[str, Any], *, best: bool) -> None:
        progress = state["progress"]
        os.fsync(self._metrics.fileno())  # no checkpoint may be ahead of its rows
        if best:
            checkpoints.save_best(self.folder, state["best_weights"], progress["best_step"])
        checkpoints.save_last(self.folder, state)
        self.folder.update_result(steps=progress["step"], seconds={"train": round(progress["seconds"], 3)})

    def picture(self, name: str, picture: Image.Image, step: int) -> None:
        pictures.save(picture, self.folder.path / f"{name}.png")
        self._board.picture(name, picture, step)

    def finish(self, metrics: Mapping[str, float], step: int, **facts: Any) -> None:
        self._board.finish(metrics, step)
        self.folder.update_result(status="completed", metrics=metrics, steps=step, **facts)
        checkpoints.drop_previous(self.folder)

    def close(self) -> None:
        self._metrics.close()
        self._board.close()

    def _plot(self, row: Mapping[str, float]) -> None:
        self._board.scalars({key: row[key] for key in row if key not in ("step", "epoch")}, int(row["step"]))


def _line(row: Mapping[str, float]) -> str:
    return json.dumps(row) + "\n"
