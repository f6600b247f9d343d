"""The one training loop. It knows a task only through `Task`."""

import math
import time
from collections.abc import Iterator
from contextlib import closing, nullcontext
from dataclasses import dataclass
from itertools import islice
from typing import Any

import torch
from torch import nn
from torch.optim import Optimizer

from visionrig.data.loading.loader import Loader
from visionrig.data.loading.streams import Stream
from visionrig.errors import Diverged, Interrupted
from visionrig.models.evaluating import HALF_TYPES
from visionrig.models.parameters import update_average
from visionrig.randomness import Draws, seed_everything, seeded_apart
from visionrig.runs.scores import figure
from visionrig.runs.writer import RunWriter
from visionrig.system.console import log, progress_bar
from visionrig.system.signals import Stop, never
from visionrig.tasks.task import monitored_score, watched_score
from visionrig.training.evaluation import observe, own_records, score
from visionrig.training.hooks import Hooks
from visionrig.training.progress import StepValues, gather_values, take_means
from visionrig.training.progressive import resize_batch
from visionrig.training.state import TrainState, parameters_of
from visionrig.training.waiting import DataWaits

_MOST_EPOCH_LINES = 40  # beside those of the epochs that validate


@dataclass
class TrainingLoop:
    state: TrainState
    hooks: Hooks
    stream: Stream
    validation: list[Loader]
    writer: RunWriter | None
    stop: Stop
    seed: int
    loading_advice: str  # for a run that turns out to wait for its data
    saves_each_validation: bool  # An epoch on cached features takes less time than a checkpoint does.

    def __post_init__(self) -> None:
        self.trainer = self.state.trainer
        self.ranks = self.state.ranks
        self.progress = self.state.progress
        self.steps_per_epoch = math.ceil(len(self.stream) / self.trainer.accumulate)
        self.total_steps = self.trainer.total_steps(self.steps_per_epoch)
        self._validate_every = self.trainer.epochs_between_validations(self.steps_per_epoch)
        self._seeds = Draws.of(self.seed, "model", self.ranks.rank)
        self._waits = DataWaits(self.loading_advice)
        self._unread: list[StepValues] = []  # those that are still on the device

    def fit(self) -> None:
        progress = self.progress
        began = self._saved_at = self._timed_at = time.monotonic()
        stream = self.stream.batches(self._position(progress.step), self._position(self.total_steps))
        bar = progress_bar("Training", self.total_steps, progress.step, shown=self.ranks.is_main)
        with closing(stream), bar as advance:
            self.state.task.train()
            self._call("on_train_start", progress.step // self.steps_per_epoch)
            if progress.step:  # What the callbacks log at the start is already in the first row.
                self.hooks.forget_unread()
            try:
                self._after_step()
                samples = 0
                while progress.step < self.total_steps and not self._ends_early:
                    samples += self.train_step(stream)
                    speed = samples / (time.monotonic() - began)
                    advance(1, f"epoch {self._epoch + 1}, {speed:,.0f} images/s,")
                    self._after_step()
            except Interrupted:
                # Callbacks must not start twice on the same weights.
                if progress.step or not self.hooks.callbacks:
                    self._save()
                raise
        if not self.total_steps:
            self.state.keep_as_best(self.state.task)
            self._save(best=True)
        if progress.step < self.total_steps:
            stalled = f"{progress.since_best} validations without a better score"
            log.info(f"Stopping early: {'a callback asked for it' if self.hooks.stopped else stalled}")
        self._call("on_train_end", self._epoch)

    def train_step(self, stream: Iterator[Any]) -> int:
        """One step of the optimiser, on the next `trainer.accumulate` batches. Returns how many samples."""
        state, trainer, step = self.state, self.trainer, self.progress.step
        epoch = step // self.steps_per_epoch
        batches = self._next_batches(stream)
        self._seed(step)
        if trainer.replays_graphs:
            torch.compiler.cudagraph_mark_step_begin()
        for rates in state.rates:
            rates.set_for(step)

        logged = StepValues(total=sum(batch.total for batch in batches))
        for phase, optimizer in state.optimizers.items():
            with state.only_training(optimizer):
                self._backward(batches, phase, logged)
            self._update(optimizer, logged)
        state.scaler.update()

        state.task.after_step(batches, step)
        if state.task_ema and trainer.ema:
            # The average forgets faster at first, or it would cling to the random initial weights.
            update_average(state.task_ema, state.task, 1 - min(trainer.ema, (step + 1) / (step + 10)))
        logged.settle()
        self._unread.append(logged)
        self.progress.step += 1
        self._call("on_train_batch_end", epoch, logged)
        self.hooks.agree_on_stopping()
        return logged.total

    def _backward(self, batches: list[Any], phase: str, logged: StepValues) -> None:
        state = self.state
        half = HALF_TYPES.get(self.trainer.precision)
        phases = [phase] if len(state.optimizers) > 1 else []
        is_first = not logged.shares
        for batch in batches:
            with state.ddp.no_sync() if state.ddp and batch is not batches[-1] else nullcontext():
                with torch.autocast(state.device.type, half, enabled=half is not None):
                    values = (state.ddp or state.task)(batch, self.progress.step / self.total_steps, *phases)
                if len(batch) < logged.total:  # Each batch counts by its share of all ranks' samples.
                    values = {name: value * (len(batch) / logged.total) for name, value in values.items()}
                # DDP averages the ranks' gradients, where the shares need them added.
                loss = values["loss"] * self.ranks.world if state.ddp else values["loss"]
                state.scaler.scale(loss).backward()
            if phases:  # The step's loss is the sum of its phases' losses.
                logged.add({"loss": values["loss"]}, len(batch) if is_first else 0)
                values = {f"{phase}_{name}": value for name, value in values.items()}
            logged.add(values, len(batch))

    def _update(self, optimizer: Optimizer, logged: StepValues) -> None:
        scaler, clip_norm = self.state.scaler, self.trainer.clip_norm
        parameters = parameters_of(optimizer)
        if clip_norm or self.hooks.callbacks:
            scaler.unscale_(optimizer)
        self.hooks.optimizer = optimizer
        self._call("on_before_optimizer_step", self.progress.step // self.steps_per_epoch, logged)
        self.hooks.optimizer = self.state.optimizer
        if clip_norm:
            nn.utils.clip_grad_norm_(parameters, clip_norm)
        scaler.step(optimizer)
        for parameter in parameters:
            parameter.grad = None

    def _next_batches(self, stream: Iterator[Any]) -> list[Any]:
        step = self.progress.step
        sizes = self.trainer.progressive_sizes
        with self._waits.for_data():
            batches = list(islice(stream, self._position(step + 1) - self._position(step)))
        if sizes:  # Each size has an equal share of the steps.
            return [resize_batch(batch, sizes[step * len(sizes) // self.total_steps]) for batch in batches]
        return batches

    def _position(self, step: int) -> int:
        """The number in the stream of this step's first batch."""
        epoch, within = divmod(step, self.steps_per_epoch)
        return epoch * len(self.stream) + within * self.trainer.accumulate

    def _seed(self, step: int) -> None:
        """Dropout and its kin draw from the step's own address, so no generator's state needs saving."""
        seed_everything(self.state.device, self._seeds.at(step).keys[0])

    def _call(self, hook: str, epoch: int, values: StepValues | None = None) -> None:
        """Callbacks get the same draws on every rank, whose weights would otherwise drift apart."""
        if self.hooks.callbacks:
            with seeded_apart(self.state.device, Draws.of(self.seed, hook, self.progress.step).keys[0]):
                self.hooks.call(hook, epoch, values)

    @property
    def _ends_early(self) -> bool:
        return self.hooks.stopped or self.progress.since_best == self.trainer.patience

    @property
    def _epoch(self) -> int:
        """That of the last step, counted from 0."""
        return max(0, self.progress.step - 1) // self.steps_per_epoch

    def _after_step(self) -> None:
        """Log, validate and save, as far as this step calls for them. Then stop, if asked to."""
        progress, trainer, step = self.progress, self.trainer, self.progress.step
        if progress.closed < step:  # This step's row has not been written yet.
            is_last = step == self.total_steps or self.hooks.stopped
            ends_period = is_last or step % (self.steps_per_epoch * self._validate_every) == 0
            within = step % self.steps_per_epoch
            ends_epoch = ends_period or within == 0
            # A row shortly before the epoch's own would leave that one a few noisy steps.
            remaining = self.steps_per_epoch - within
            ends_window = within % trainer.log_every == 0 and 2 * remaining >= trainer.log_every
            if ends_epoch:
                self._waits.report_once()
            if ends_epoch or ends_window:
                self._close_row(ends_epoch, validates=ends_period)
            progress.closed = step
            ends_run = is_last or self._ends_early
            is_due = (ends_epoch and ends_run) or (ends_period and self.saves_each_validation)
            if is_due or (trainer.checkpoint_every and step % trainer.checkpoint_every == 0):
                self._save(best=progress.best_step == step)
        overdue = time.monotonic() - self._saved_at > 60 * trainer.checkpoint_minutes
        signal, overdue_anywhere = self.ranks.all_reduce_max(self.stop(), overdue)
        if signal:
            raise Interrupted(signal)
        if overdue_anywhere:
            self._save()

    def _read_values(self) -> None:
        unread, self._unread = self._unread, []
        steps = gather_values(unread, self.ranks) if unread else []
        for number, values in enumerate(steps, self.progress.step - len(steps) + 1):
            self._require(math.isfinite(values.shares["loss"]), "the loss is", number)
            self.progress.add(values)

    def _close_row(self, ends_epoch: bool, *, validates: bool) -> None:
        self._read_values()
        rates = self._read_rates()  # The validation may change them.
        scores = self._validate(self.stop) if validates else {}
        step = self.progress.step
        row = {"step": step, "epoch": round(step / self.steps_per_epoch, 6), **rates}
        row |= take_means(self.progress.row_sums)
        self._publish(row, scores)
        if ends_epoch:
            self._call("on_train_epoch_end", self._epoch)
            self.hooks.agree_on_stopping()
            if self.hooks.stopped and not validates:
                # The hook has run, so the row must be finished before any signal is answered.
                scores = self._validate(never)
                self._publish(row, scores)
            self._show_epoch(scores)
        row |= scores
        row |= self.hooks.take_logged(row)
        if self.writer:
            self.writer.log(row)

    def _read_rates(self) -> dict[str, float]:
        rates = [group["lr"] for own in self.state.optimizers.values() for group in own.param_groups]
        by_group = {f"lr/{number}": rate for number, rate in enumerate(rates) if len(rates) > 1}
        return {"lr": rates[0], **by_group}

    def _publish(self, row: dict[str, float], scores: dict[str, float]) -> None:
        self.hooks.publish(row | scores)
        if scores:
            self._call("on_validation_end", self._epoch)

    def _validate(self, stop: Stop) -> dict[str, float]:
        """Score the validation images, and keep the weights if they are the best so far."""
        task = self.state.task_ema or self.state.task
        # Each rank's batch norms have seen other samples. The main rank's are the ones that are saved.
        self.ranks.broadcast_tensors(task.buffers())
        scores = {}
        if self.validation:
            self._seed(self.total_steps)
            records = observe(task, self.validation, self.ranks, final=False, stop=stop)
            task.calibrate(own_records(records))
            scores = score(task, records)
            self.state.task.train()
            finite = all(map(math.isfinite, scores.values()))
            self._require(finite, "the validation scores are", self.progress.step)
            if metric := self.state.rates[0].watches:
                self.state.watched.append(float(watched_score(metric, scores)))
                for rates in self.state.rates:
                    rates.follow(self.state.watched[-1])
        watched = monitored_score(task, scores) if scores and not task.keeps_last else None
        if self.progress.record_score(watched, bool(task.higher_is_better)):
            self.state.keep_as_best(task)
        return {f"val/{name}": value for name, value in scores.items()}

    def _show_epoch(self, scores: dict[str, float]) -> None:
        task = self.state.task
        step = self.progress.step
        wanted = [f"val/{name}" for name in ("loss", task.monitor, *task.chosen_metrics)]
        shown = take_means(self.progress.epoch_sums)
        shown |= {name: scores[name] for name in scores if name in wanted}
        epoch, epochs = step / self.steps_per_epoch, self.total_steps / self.steps_per_epoch
        figures = "  ".join(f"{name} {figure(value)}" for name, value in shown.items())
        is_due = math.ceil(epoch) % math.ceil(epochs / _MOST_EPOCH_LINES) == 0
        if scores or is_due or step == self.total_steps:
            log.info(f"epoch {epoch:.4g}/{epochs:.4g}  step {step:,}  {figures}  {self._clock():.0f} s")

    def _save(self, best: bool = False) -> None:
        self._read_values()
        finite = torch.stack([parameter.isfinite().all() for parameter in self.state.trained])
        self._require(bool(finite.all()), "the weights are", self.progress.step)
        self._clock()
        callbacks = self.hooks.state_dict()
        # The best weights of a validation that has not saved are written with the next checkpoint.
        best = best or (not self.saves_each_validation and bool(self.state.best_weights))
        if self.writer:
            self.writer.checkpoint(self.state.state_dict() | callbacks, self.total_steps, best=best)
        self._saved_at = time.monotonic()
        self.ranks.all_reduce_max(0)  # No rank may report that it has stopped before the main one has saved.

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
