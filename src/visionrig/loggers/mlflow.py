"""Sending a run to MLflow."""

import json
import os
import re
import time
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from itertools import count
from pathlib import Path
from typing import Any
from zlib import crc32

from filelock import FileLock
from pydantic import PositiveFloat

from visionrig.loggers.logger import Conclusion, LoggedRun, Row, Status
from visionrig.loggers.tracker import (
    Tracker,
    find_undecided,
    name_final_scores,
    name_final_settings,
    without_credentials,
)

_ID_TAG = "visionrig.id"
_STATUSES = {"completed": "FINISHED", "interrupted": "KILLED", "failed": "FAILED"}
_LONGEST_NAME, _LONGEST_VALUE = 250, 6000


class MlflowLogger(Tracker):
    extra = "mlflow", "mlflow"

    def __init__(
        self,
        tracking_uri: str | None = None,
        experiment: str | int = "visionrig",
        timeout: PositiveFloat = 60,
    ) -> None:
        super().__init__("MLflow", _Client(tracking_uri, str(experiment)), timeout)


@dataclass
class _Client:
    tracking_uri: str | None
    experiment: str

    def start(self, run: LoggedRun) -> None:
        # The relay tries again by itself, and says at once that something is wrong.
        os.environ.setdefault("MLFLOW_HTTP_REQUEST_MAX_RETRIES", "0")
        os.environ.setdefault("MLFLOW_DISABLE_TELEMETRY", "true")
        from mlflow import MlflowClient

        # Jobs that start together would each create the database, the experiment and the sweep's parent run.
        with FileLock((run.folder.parent if run.sweep_id else run.folder) / ".mlflow.lock"):
            self._client = client = MlflowClient(self.tracking_uri)
            name, self._experiment = self._open_experiment()
            tags = {}
            if run.sweep_id:
                parent = self._find_or_create(run.sweep_id, run.folder.parent.name, {}).info.run_id
                client.set_terminated(parent)
                tags["mlflow.parentRunId"] = parent
        found = self._find_or_create(run.id, run.folder.name, tags)
        self._id = found.info.run_id
        self._earlier = found.data  # what it has from before a resume or a failure
        store = without_credentials(client.tracking_uri)
        self.place = f"run {self._id} of the experiment {name}, in {store}"
        self._run = run
        client.update_run(self._id, "RUNNING")
        client.set_tag(self._id, "visionrig.folder", str(run.folder))
        undecided = find_undecided(run)
        self._log_settings({key: value for key, value in run.settings.items() if key not in undecided})
        epochs = client.get_metric_history(self._id, "epoch")
        self._last_step = max((point.step for point in epochs), default=-1)

    def _open_experiment(self) -> tuple[str, str]:
        """Its name and id. One that has been deleted keeps its name, so the next gets a number."""
        for number in count(1):
            name = f"{self.experiment}-{number}" if number > 1 else self.experiment
            known = self._client.get_experiment_by_name(name)
            if known is None or known.lifecycle_stage != "deleted":
                break
        return name, known.experiment_id if known else self._client.create_experiment(name)

    def _find_or_create(self, id: str, name: str, tags: Mapping[str, str]) -> Any:
        found = self._client.search_runs([self._experiment], f"tags.`{_ID_TAG}` = '{id}'", max_results=1)
        if found:
            return found[0]
        return self._client.create_run(self._experiment, None, {_ID_TAG: id, **tags}, name)

    def log(self, rows: Sequence[Row]) -> None:
        """MLflow cannot forget a value. A resumed run repeats its rows exactly, so those are skipped."""
        self._log_metrics(
            (name, row[name], int(row["step"]))
            for row in rows
            if row["step"] > self._last_step
            for name in sorted(set(row) - {"step"}, key=lambda name: name == "epoch")  # It marks a whole row.
        )

    def picture(self, file: Path, step: int) -> None:
        self._client.log_artifact(self._id, str(file))

    def finish(self, conclusion: Conclusion) -> None:
        self._log_metrics(
            (name, value, conclusion.step)
            for name, value in name_final_scores(conclusion).items()
            if _clean_name(name) not in self._earlier.metrics
        )
        self._log_settings(name_final_settings(self._run, conclusion))
        if self._run.page.exists():
            self._client.log_artifact(self._id, str(self._run.page))

    def close(self, status: Status) -> None:
        self._client.set_terminated(self._id, _STATUSES[status])

    def _log_settings(self, settings: Mapping[str, Any]) -> None:
        """MLflow refuses to change a parameter, so those that it has are skipped."""
        from mlflow.entities import Param

        params = (Param(_clean_name(key), _format_value(value)) for key, value in settings.items())
        new = [param for param in params if param.key not in self._earlier.params]
        self._client.log_batch(self._id, params=new)

    def _log_metrics(self, points: Iterable[tuple[str, float, int]]) -> None:
        from mlflow.entities import Metric

        now = round(time.time() * 1000)
        metrics = [Metric(_clean_name(name), value, now, step) for name, value, step in points]
        self._client.log_batch(self._id, metrics)


def _clean_name(name: str) -> str:
    """MLflow takes only short names of these characters, which must be plain relative paths."""
    steps = re.sub(r"[^\w./ -]", "_", name).split("/")
    clean = "/".join(step.replace("..", "__") if step.strip(".") else "_" for step in steps)
    if clean[:_LONGEST_NAME] == name:
        return name
    # The checksum keeps two names apart that are cleaned alike.
    return f"{clean[: _LONGEST_NAME - 5]}_{crc32(name.encode()) % 10**4:04}"


def _format_value(value: object) -> str:
    return (value if isinstance(value, str) else json.dumps(value, ensure_ascii=False))[:_LONGEST_VALUE]
