"""The one training loop. It knows a task only through `Task`."""

import math
import time
from collections.abc import Callable, Iterator
from contextlib import closing
from dataclasses import asdict, dataclass, field
from itertools import islice
from typing import Any

import torch
from torch import Tensor

from visionrig.console import log, progress_bar
from visionrig.data.loader import Loader
from visionrig.data.streams import Stream
from visionrig.errors import Diverged, Interrupted
from visionrig.randomness import Draws, seed_globals
from visionrig.runs.checkpoints import Weights
from visionrig.runs.journal import Journal
from visionrig.training.devices import seed_device
from visionrig.training.evaluation import observe
from visionrig.training.learner import Learner
from visionrig.training.progress import Progress, take_means
from visionrig.training.schedules import Schedule
from visionrig.training.signals import Stop


@dataclass
class Loop:
    learner: Learner
    schedule: Schedule
    stream: Stream
    validation: list[Loader]
    journal: Journal | None
    stop: Stop
    seed: int
    progress: Progress = field(default_factory=Progress)
    best_weights: Weights = field(default_factory=dict)

    def __post_init__(self) -> None:
        self.trainer, self.ranks = self.learner.trainer, self.learner.ranks
        self.steps_per_epoch = math.ceil(len(self.stream) / self.trainer.accumulate)
        self.total_steps = self.trainer.total_steps(self.steps_per_epoch)
        self._seeds = Draws.of(self.seed, "model", self.ranks.rank)
        self._unread: list[tuple[dict[str, Tensor], int]] = []  # steps' values that are still on the device

    def fit(self) -> None:
        progress = self.progress
        self._saved_at = self._timed_at = time.monotonic()
        batches = self.stream.batches(self._position(progress.step), self._position(self.total_steps))
        bar = progress_bar("Training", self.total_steps, progress.step, shown=self.ranks.leads)
        with closing(batches), bar as advance:
            speed = _speedometer()
            self.learner.task.train()
            try:
                self._close_step()
                while progress.step < self.total_steps and progress.since_best != self.trainer.patience:
                    samples = self._train_step(batches)
                    advance(1, f"epoch {math.ceil(progress.step / self.steps_per_epoch)}, {speed(samples)}")
                    self._close_step()
            except Interrupted:
                self._save()
                raise
        if progress.step < self.total_steps:
            log.info(f"Stopping early: {progress.since_best} validations without a better score")

    def _position(self, step: int) -> int:
        epoch, within = divmod(step, self.steps_per_epoch)
        return epoch * len(self.stream) + within * self.trainer.accumulate

    def _train_step(self, batches: Iterator[Any]) -> int:
        step = self.progress.step
        group = list(islice(batches, self._position(step + 1) - self._position(step)))
        self._seed(step)
        values = self.learner.step(group, step, step / self.total_steps, self._rate(step))
        self._unread.append((values, sum(batch.total for batch in group)))
        self.progress.step += 1
        return self._unread[-1][1]

    def _rate(self, step: int) -> float:
        return self.schedule(step, self.total_steps, self.steps_per_epoch)

    def _seed(self, step: int) -> None:
        """Dropout and its kin draw from the step's own address, so no generator's state needs saving."""
        key = int(self._seeds.at(step).keys[0])
        seed_globals(key)
        seed_device(self.learner.device, key)

    def _close_step(self) -> None:
        """Log, validate and save, as far as this step calls for them. Then stop, if asked to."""
        progress, trainer, step = self.progress, self.trainer, self.progress.step
        if progress.closed < step:
            ends_period = (
                step == self.total_steps or step % (self.steps_per_epoch * trainer.validate_every) == 0
            )
            within = step % self.steps_per_epoch
            ends_epoch = ends_period or within == 0
            # A row shortly before the epoch's own would leave that one a few noisy steps.
            ends_window = (
                within % trainer.log_every == 0 and 2 * (self.steps_per_epoch - within) >= trainer.log_every
            )
            improved = False
            if ends_epoch or ends_window:
                self._read_values()
                scores = self._validate() if ends_period else {}
                improved = ends_period and self._judge(scores)
                self._write_row(scores, ends_epoch)
            progress.closed = step
            if ends_epoch or (trainer.checkpoint_every and step % trainer.checkpoint_every == 0):
                self._save(best=improved)
        overdue = time.monotonic() - self._saved_at > 60 * trainer.checkpoint_minutes
        signal, overdue_anywhere = self.ranks.highest(self.stop(), overdue)
        if signal:
            raise Interrupted(signal)
        if overdue_anywhere:
            self._save()

    def _read_values(self) -> None:
        """Bring the steps' values to the host together, so that no single step waits for the device."""
        if not self._unread:
            return
        unread, self._unread = self._unread, []
        names = list(unread[0][0])
        table = torch.stack([values[name] for values, _ in unread for name in names]).view(len(unread), -1)
        rows = self.ranks.sum(table.cpu().double()).tolist()
        for step, (row, (_, samples)) in enumerate(
            zip(rows, unread, strict=True), self.progress.step - len(rows) + 1
        ):
            self._require(math.isfinite(row[names.index("loss")]), "the loss is", step)
            self.progress.add(dict(zip(names, row, strict=True)), samples)

    def _validate(self) -> dict[str, float]:
        self.learner.agree_on_buffers()
        if not self.validation:
            return {}
        task = self.learner.evaluated
        self._seed(self.total_steps)
        scores = task.score(observe(task, self.validation, self.ranks, final=False, stop=self.stop))
        self.learner.task.train()
        self._require(
            all(map(math.isfinite, scores.values())), "the validation scores are", self.progress.step
        )
        return {f"val/{name}": value for name, value in scores.items()}

    def _judge(self, scores: dict[str, float]) -> bool:
        task = self.learner.evaluated
        score = scores[f"val/{task.monitor}"] if scores and not task.keeps_last else None
        improved = self.progress.judge(score, task.higher_is_better)
        if improved:
            self.best_weights = {
                name: value.to("cpu", copy=True) for name, value in task.state_dict().items()
            }
        return improved

    def _write_row(self, scores: dict[str, float], ends_epoch: bool) -> None:
        step, epoch = self.progress.step, self.progress.step / self.steps_per_epoch
        rate = self.learner.optimizer.param_groups[0]["lr"]
        row = {
            "step": step,
            "epoch": round(epoch, 6),
            "lr": rate,
            **take_means(self.progress.row_sums),
            **scores,
        }
        if self.journal:
            self.journal.row(row)
        if ends_epoch:
            shown = take_means(self.progress.epoch_sums) | {
                name: value
                for name, value in scores.items()
                if name in ("val/loss", f"val/{self.learner.task.monitor}")
            }
            epochs = self.total_steps / self.steps_per_epoch
            figures = "  ".join(f"{name} {value:.4f}" for name, value in shown.items())
            log.info(f"epoch {epoch:.4g}/{epochs:.4g}  step {step:,}  {figures}  {self._clock():.0f} s")

    def _save(self, best: bool = False) -> None:
        self._read_values()
        self._require(self.learner.is_finite(), "the weights are", self.progress.step)
        self._clock()
        if self.journal:
            state = {"progress": asdict(self.progress), "best_weights": self.best_weights}
            self.journal.checkpoint({**state, **self.learner.state_dict()}, best=best)
        self._saved_at = time.monotonic()
        self.ranks.highest(0)  # no rank may report that it has stopped before the leader has saved

    def _clock(self) -> float:
        now = time.monotonic()
        self.progress.seconds += now - self._timed_at
        self._timed_at = now
        return self.progress.seconds

    def _require(self, finite: bool, what: str, step: int) -> None:
        if not finite:
            raise Diverged(
                f"Training diverged: {what} not finite at step {step:,}. "
                "Try a lower optimizer.lr, or trainer.clip_norm."
            )


def _speedometer() -> Callable[[int], str]:
    start, seen = time.monotonic(), 0

    def speed(samples: int) -> str:
        nonlocal seen
        seen += samples
        return f"{seen / (time.monotonic() - start):,.0f} images/s,"

    return speed
