"""A run's optimisers, and what sets their rates."""

import math
from typing import Any

from torch import nn
from torch.optim import LBFGS, Optimizer
from torch.optim.lr_scheduler import ReduceLROnPlateau

from visionrig.config.component import Component
from visionrig.config.groups import ScheduleConfig
from visionrig.config.schema import Config
from visionrig.errors import UserError, some
from visionrig.system.console import log
from visionrig.tasks import Task
from visionrig.training.rates import FactorRates, PlateauRates, Rates, SchedulerRates
from visionrig.training.state import parameters_of


def build_optimizers(config: Config, task: Task) -> dict[str, Optimizer]:
    """By the names of the task's phases."""
    built = []

    def build(module: nn.Module, **changes: Any) -> Optimizer:
        component = config.optimizer.with_arguments(**changes)
        component.check_arguments()
        learning = [parameter for parameter in module.parameters() if parameter.requires_grad]
        optimizer = component.build(model=module, params=learning, precision=config.trainer.precision)
        if not hasattr(optimizer, "param_groups") or isinstance(optimizer, LBFGS):
            raise UserError("optimizer._target_ must build an optimiser whose step needs no closure.")
        built.append(optimizer)
        return optimizer

    optimizers = task.optimizers(build)
    if not built:
        log.warning(f"optimizer has no effect: {type(task).__name__} makes its optimisers by itself")
    if len(optimizers) > 1:
        held = {parameter for optimizer in optimizers.values() for parameter in parameters_of(optimizer)}
        if idle := [name for name, own in task.named_parameters() if own.requires_grad and own not in held]:
            raise UserError(f"No optimiser of the task has {some(idle, 3)}. Give it to one, or freeze it.")
    return optimizers


def build_rates(config: Config, task: Task, optimizer: Optimizer, batches_per_epoch: int) -> Rates:
    schedule = config.schedule
    steps_per_epoch = math.ceil(batches_per_epoch / config.trainer.accumulate)
    total_steps = config.trainer.total_steps(steps_per_epoch)
    if not schedule.is_scheduler:
        return FactorRates(schedule.build(), optimizer, total_steps, steps_per_epoch)
    if not total_steps:
        return Rates()
    is_cyclic = schedule.takes("max_lr")  # as OneCycleLR and CyclicLR do
    counts_steps = schedule.takes("num_warmup_steps") or (is_cyclic and "interval" not in schedule.tree)
    if counts_steps and schedule.interval != "step":
        raise UserError("This schedule counts in steps, so add +schedule.interval=step.")
    if is_cyclic:
        log.warning(
            "optimizer.lr has no effect, as this schedule sets the rates. Its peak is schedule.max_lr."
        )
    period = 1 if schedule.interval == "step" else steps_per_epoch
    length = math.ceil(total_steps / period)
    lengths = dict.fromkeys(("T_max", "num_training_steps"), length)
    if {"epochs", "steps_per_epoch"} & schedule.arguments.keys():  # OneCycleLR would prefer `total_steps`.
        lengths["epochs"] = math.ceil(total_steps / steps_per_epoch)
        lengths["steps_per_epoch"] = steps_per_epoch // period
    else:
        lengths["total_steps"] = length
    scheduler = _build_scheduler(schedule.constructor, optimizer, **lengths)
    if isinstance(scheduler, ReduceLROnPlateau):
        return PlateauRates(scheduler, _watched_metric(schedule, scheduler.mode, task))
    if not (hasattr(scheduler, "step") and hasattr(scheduler, "optimizer")):
        raise UserError(
            f"schedule._target_ must build one of torch's schedulers, not a {type(scheduler).__name__}."
        )
    if schedule.monitor:
        raise UserError("schedule.monitor has no effect: only ReduceLROnPlateau follows a metric.")
    planned = getattr(scheduler, "total_steps", length)
    if planned < length or (period > 1 and planned >= total_steps):
        raise UserError(
            f"The schedule is made for {planned:,} steps, and would get {length:,}, one for each "
            f"{schedule.interval}. Leave its length out, or change schedule.interval."
        )
    return SchedulerRates(scheduler, period)


def _build_scheduler(component: Component, optimizer: Optimizer, **lengths: int) -> Any:
    """Those that SequentialLR or ChainedScheduler joins need the optimiser too."""
    if isinstance(parts := component.arguments.get("schedulers"), list):
        inner = (
            Component.parse(f"{component.key}.schedulers.{number}", part) for number, part in enumerate(parts)
        )
        component = component.with_arguments(schedulers=[_build_scheduler(part, optimizer) for part in inner])
    return component.build(optimizer=optimizer, **lengths)


def _watched_metric(schedule: ScheduleConfig, mode: str, task: Task) -> str:
    if schedule.interval == "step":
        raise UserError("schedule.interval=step has no effect: ReduceLROnPlateau follows each validation.")
    is_rising = mode == "max"
    default = task.monitor if task.higher_is_better == is_rising else "loss"
    metric = (schedule.monitor or default).removeprefix("val/")
    if is_rising != {"loss": False, task.monitor: task.higher_is_better}.get(metric, is_rising):
        raise UserError(f"schedule.mode={mode} does not suit val/{metric}. Change it, or schedule.monitor.")
    return metric
