"""TensorBoard's event file, written in step with the run: no thread, and no error that surfaces late."""

import os
import time
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path

from PIL import Image
from tensorboard.compat.proto.event_pb2 import Event, SessionLog
from tensorboard.compat.proto.summary_pb2 import Summary
from tensorboard.summary.writer.record_writer import RecordWriter
from torch.utils.tensorboard.summary import hparams

from visionrig.loggers.logger import Conclusion, LoggedRun, Row, Status


class TensorBoardLogger:
    def start(self, run: LoggedRun) -> None:
        """Start afresh. The caller replays what still holds, so a resumed curve never doubles back."""
        folder = run.folder / "tensorboard"
        folder.mkdir(exist_ok=True)
        for earlier in folder.glob("events.out.tfevents.*"):
            with suppress(PermissionError):  # On Windows a live TensorBoard holds it, and is purged below.
                earlier.unlink()
        self._file = (folder / f"events.out.tfevents.{time.time():.6f}.{os.getpid()}").open("wb", buffering=0)
        self._records = RecordWriter(self._file)
        self._write(file_version="brain.Event:2")
        self._write(step=0, session_log=SessionLog(status=SessionLog.START))  # purges a live TensorBoard
        # Without the first summary, which fixes the columns, TensorBoard takes them from all runs.
        _, row, self._finished = hparams(dict(run.hyperparameters), {})
        self._write(summary=row)

    def log(self, rows: Sequence[Row]) -> None:
        for row in rows:
            values = {key: row[key] for key in row if key not in ("step", "epoch")}
            self._write_scalars(values, int(row["step"]))

    def _write_scalars(self, values: Mapping[str, float], step: int) -> None:
        summary = Summary(value=[Summary.Value(tag=tag, simple_value=value) for tag, value in values.items()])
        self._write(step=step, summary=summary)

    def picture(self, file: Path, step: int) -> None:
        with Image.open(file) as picture:
            width, height = picture.size
        image = Summary.Image(height=height, width=width, encoded_image_string=file.read_bytes())
        self._write(step=step, summary=Summary(value=[Summary.Value(tag=file.stem, image=image)]))

    def finish(self, conclusion: Conclusion) -> None:
        results = {f"result/{name.replace('/', '_')}": value for name, value in conclusion.metrics.items()}
        self._write_scalars(results, conclusion.step)
        self._write(summary=self._finished)

    def close(self, status: Status) -> None:
        self._file.close()

    def _write(self, **fields: object) -> None:
        self._records.write(Event(wall_time=time.time(), **fields).SerializeToString())
