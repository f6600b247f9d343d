"""The loggers of a config: starting and closing them, and sending a tracker a run that it has missed."""

import secrets
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

from filelock import FileLock

from visionrig.build.observers import build_loggers, destination_of
from visionrig.config.identity import digest, identity, settings_of
from visionrig.config.overrides import override_key
from visionrig.config.passwords import HIDDEN
from visionrig.config.schema import Config
from visionrig.config.stored import read_config
from visionrig.config.tree import flatten
from visionrig.loggers.logger import Conclusion, LoggedRun, Logger, Status
from visionrig.loggers.tracker import Tracker
from visionrig.runs.folder import RunFolder
from visionrig.runs.records import read_versioned, write_versioned
from visionrig.runs.versions import stored_version
from visionrig.system.console import log

_HPARAMS = ("seed", "image_size", "model.name", "optimizer.lr", "loader.batch_size", "trainer.epochs")
_RECORD = "trackers.json"


@contextmanager
def running_loggers(loggers: Mapping[str, Logger], folder: RunFolder) -> Iterator[list[Logger]]:
    trackers = _select_trackers(loggers)
    config = read_config(folder)
    run = _describe_run(config, folder)
    if trackers:
        run = _with_ids(run, config, folder)
    stored = {destination_of(logger) for logger in config.logger.values() if HIDDEN not in str(logger.tree)}
    with ExitStack() as stack:
        for key, logger in loggers.items():
            logger.start(replace(run, stores_logger=key in stored))
            stack.push(partial(_close, logger))
        yield list(loggers.values())
    if sent := [key for key, tracker in trackers.items() if tracker.has_everything]:
        record = _record(folder.path)
        write_versioned(folder.path / _RECORD, record | {"sent": [*record["sent"], *sent]})


def send_completed_run(config: Config, folder: RunFolder) -> None:
    """To the trackers that were down at the time, or that have been added to the command since."""
    trackers = _select_trackers(build_loggers(config))
    lacking = {key: tracker for key, tracker in trackers.items() if key not in _record(folder.path)["sent"]}
    if lacking:
        log.info(f"Sending it to {' and '.join(tracker.title for tracker in lacking.values())}")
        result = folder.result()
        with running_loggers(lacking, folder) as loggers:
            for logger in loggers:
                logger.log(folder.history())
                for file in sorted(set(folder.path.glob("*.png")) - {folder.path / "curves.png"}):
                    logger.picture(file, result.steps)
                logger.finish(Conclusion(result.steps, result.best_step, result.metrics, result.chosen))


def _select_trackers(loggers: Mapping[str, Logger]) -> dict[str, Tracker]:
    return {key: logger for key, logger in loggers.items() if isinstance(logger, Tracker)}


def _close(logger: Logger, kind: object, error: BaseException | None, traceback: object) -> None:
    status: Status = "interrupted" if isinstance(error, KeyboardInterrupt) else "failed"
    logger.close(status if error else "completed")


def _describe_run(config: Config, folder: RunFolder) -> LoggedRun:
    """The hyperparameters are the options chosen, the usual settings, and whatever was overridden."""
    provenance = folder.provenance()
    # A tracker's address may hold a password.
    settings = flatten(config.resolved() | {"logger": {}})
    hyperparameters: dict[str, Any] = dict(provenance.choices)
    for key in (*_HPARAMS, *map(override_key, provenance.overrides)):
        value = settings.get(key)
        if value is not None:
            hyperparameters[key] = value if isinstance(value, int | float) else str(value)
    return LoggedRun(folder.path, folder.page, settings, hyperparameters)


def _with_ids(run: LoggedRun, config: Config, folder: RunFolder) -> LoggedRun:
    """A run that failed before its first checkpoint may start again as another experiment and id."""
    record = _record(folder.path)
    if not folder.has_progress or "id" not in record:
        experiment = identity(settings_of(config.resolved())), stored_version(folder)
        record["id"] = digest({"salt": record["salt"], "experiment": experiment})
        write_versioned(folder.path / _RECORD, record)
    in_sweep = (folder.path.parent / "sweep.json").exists()
    sweep_id = _record(folder.path.parent)["salt"] if in_sweep else ""
    return replace(run, id=record["id"], sweep_id=sweep_id, home=record["home"])


def _record(folder: Path) -> dict:
    """That of a run or of a sweep. It is made on first use."""
    file = folder / _RECORD
    with FileLock(folder / ".trackers.lock"):
        if not file.exists():
            write_versioned(file, {"salt": secrets.token_hex(8), "home": str(Path.cwd()), "sent": []})
    return read_versioned(file)
