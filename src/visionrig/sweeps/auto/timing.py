"""How long a job will take, judged by the first one's times."""

import time
from dataclasses import dataclass
from typing import Any

import torch

from visionrig.config.composition import parse_value
from visionrig.config.overrides import override_values
from visionrig.config.schema import Config
from visionrig.lifecycle.stored_run import StoredRun
from visionrig.models.evaluating import HALF_TYPES, evaluating
from visionrig.runs.folder import RunFolder
from visionrig.runs.records import Record, RunResult
from visionrig.sweeps.auto.candidates import Job
from visionrig.tasks.task import answering_network

TIMING_FILE = "timing.json"
_TIMED_PIXELS = {"cpu": 200_000, "cuda": 8_000_000, "mps": 2_000_000}
_AREA_POWER = 1.15  # Attention grows faster than the area.
_SAVING = 2.0  # seconds for loading and saving weights of the default's size
_PAGE_IMAGES = 15  # that a run's page answers again


class Timing(Record):
    """Seconds of the model for one image."""

    scoring: float  # in fp32
    training: float  # in the run's precision, without gradients


def time_model(folder: RunFolder) -> Timing:
    """A run's own clock may not tell this, as it may have found its features in the cache."""
    result = folder.result()
    if "features" in result.seconds:
        return _time_network(folder)
    seconds = _time_per_scored_image(result)
    return Timing(scoring=seconds, training=seconds)


def _time_per_scored_image(result: RunResult) -> float:
    return result.seconds["conclude"] / (result.counts["val"] + result.counts.get("test", 0) + _PAGE_IMAGES)


def _time_network(folder: RunFolder) -> Timing:
    run = StoredRun.open(folder.path, trust_code=True)
    device = torch.device(run.config.trainer.device)
    with run.importer.active():
        network = answering_network(run.task(device))
    channels, height, width = run.preprocessing().eval_shape
    count = 1 + min(255, _TIMED_PIXELS[device.type] // (height * width))
    images = torch.zeros(count, channels, height, width, device=device)

    def measure(half: torch.dtype | None) -> float:
        times = []
        for _ in range(2):
            start = time.perf_counter()
            with run.importer.active(), evaluating(), torch.autocast(device.type, half, enabled=bool(half)):
                network(images)
            images[0, 0, 0, 0].item()  # This waits for the device.
            times.append(time.perf_counter() - start)
        return min(times) / count

    return Timing(scoring=measure(None), training=measure(HALF_TYPES.get(run.config.trainer.precision)))


@dataclass(frozen=True)
class Clock:
    first: RunResult
    config: Config  # of the first job
    timing: Timing
    overhead: float  # the first job's seconds outside its own clock

    def estimate(self, job: Job, has_features: bool) -> float:
        """`has_features` says that an earlier job had its backbone and its size."""
        seconds, counts = self.first.seconds, self.first.counts
        area = job.size**2
        work = self._work(job)
        steps = seconds["train"] - seconds.get("features", 0)
        one_pass = self.timing.training * work * self._tiles * (counts["train"] + counts["val"])
        scored = counts["val"] + counts.get("test", 0)
        given = override_values(job.settings)
        if "features" not in seconds:
            train = steps * job.length * work
        elif "aug" in given or "model.freeze" in given:
            frozen: Any = parse_value(f"model.freeze={given.get('model.freeze', 'true')}")
            epochs = max(1, round(job.length * int(self.config.trainer.epochs or 1)))
            train = steps * job.length * area + epochs * one_pass * (1.3 + 3 * (1 - float(frozen)))
        else:
            train = steps * job.length * (area + job.cost / 10 - 0.1) + one_pass * (not has_features)
        rest = max(0.0, seconds["conclude"] - self.timing.scoring * scored)
        return self.overhead + _SAVING * (job.cost - 1) + train + self.answering(job, scored) + rest * area

    def answering(self, job: Job, images: int) -> float:
        return self.timing.scoring * self._work(job) * self._tiles * images

    def _work(self, job: Job) -> float:
        return job.cost * job.size ** (2 * _AREA_POWER)

    @property
    def _tiles(self) -> float:
        """About how many an image has."""
        if not self.config.tile_scale:
            return 1
        return max(1, _time_per_scored_image(self.first) / self.timing.scoring)
