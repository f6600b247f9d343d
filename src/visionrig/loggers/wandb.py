"""Sending a run to Weights & Biases."""

import os
import shutil
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

from pydantic import PositiveFloat

from visionrig.loggers.logger import Conclusion, LoggedRun, Row, Status
from visionrig.loggers.tracker import Tracker, name_final_scores, name_final_settings

_LONGEST_ID = 30


class WandbLogger(Tracker):
    extra = "wandb", "wandb"

    def __init__(
        self,
        project: str | int = "visionrig",
        entity: str | None = None,
        mode: Literal["online", "offline"] | None = None,
        timeout: PositiveFloat = 60,
    ) -> None:
        super().__init__("W&B", _Client(str(project), entity, mode), timeout)


@dataclass
class _Client:
    project: str
    entity: str | None
    mode: Literal["online", "offline"] | None

    def start(self, run: LoggedRun) -> None:
        os.environ.setdefault("WANDB_ERROR_REPORTING", "false")
        earlier = list(run.folder.glob(f"wandb/offline-run-*-{run.id}"))
        self._logged = run
        self._run = self._open(run, run.id)
        # Offline, W&B cannot go on with a run. It is written again under the same id, in place of the last.
        if self._run.offline:
            for folder in set(earlier) - {Path(self._run.dir).parent}:
                shutil.rmtree(folder)
        self.place = str(Path(self._run.dir).parent if self._run.offline else self._run.url)
        self._first_step = self._run.step

    def _open(self, run: LoggedRun, id: str) -> Any:
        import wandb

        try:
            return wandb.init(
                entity=self.entity,
                project=self.project,
                dir=run.folder,
                id=id,
                name=run.folder.name,
                group=run.folder.parent.name if run.sweep_id else None,
                config=dict(run.settings),
                allow_val_change=True,
                mode=self.mode,
                resume="allow",
                reinit="finish_previous",
                settings=wandb.Settings(console="off", disable_git=True, save_code=False),
            )
        except wandb.Error as error:
            if "deleted" not in str(error) or len(id) > _LONGEST_ID:
                raise
            return self._open(run, f"{id}x")  # The id of a run that was deleted cannot be used again.

    def log(self, rows: Sequence[Row]) -> None:
        for row in rows:
            step = int(row["step"])
            if step >= self._first_step:
                self._run.log({name: row[name] for name in row if name != "step"}, step=step, commit=True)

    def picture(self, file: Path, step: int) -> None:
        import wandb

        self._run.summary[file.stem] = wandb.Image(str(file))

    def finish(self, conclusion: Conclusion) -> None:
        self._run.summary.update(name_final_scores(conclusion))
        self._run.config.update(name_final_settings(self._logged, conclusion), allow_val_change=True)

    def close(self, status: Status) -> None:
        self._run.finish(exit_code=int(status != "completed"))
