"""Checking a config's names, types, ranges and limits, before any data is read.

The limits lie well above real use, so that a slip of the finger costs a message and not the machine.
"""

from typing import Any

from joblib import cpu_count

from visionrig.config.component import Component
from visionrig.config.groups import SECTIONS
from visionrig.config.options import options
from visionrig.config.schema import KEYS, Config, naming_set
from visionrig.config.tree import USUAL_CROP_FRACTION
from visionrig.errors import UserError, install_command, is_installed, suggest
from visionrig.system.console import log

# For each group, the arguments that visionrig passes to a target that takes them.
SUPPLIED = {
    "dataset": ("classes", "download", "value_range", "target_kind"),
    "split": ("data",),
    "model": (
        "in_channels",
        "image_size",
        "num_classes",
        "class_names",
        "load_weights",
        "facts",
        "size_varies",
        "kept_outputs",
        "target_kind",
    ),
    "task": ("model", "classes", "facts", "load_teacher"),
    "optimizer": ("model", "params", "precision"),
    "schedule": ("optimizer", "T_max", "num_training_steps", "total_steps", "epochs", "steps_per_epoch"),
    "loss": ("num_classes", "classes", "class_counts", "label_smoothing", "multilabel"),
    "metrics": ("num_classes", "num_labels", "task", "ignore_index"),
    "after_norm": ("num_classes",),
}
# Typical values stand in for those that only the data can decide, so that what refers to them can be checked.
_STAND_INS = {
    "image_size": 224,
    "channels": 3,
    "interpolation": "bilinear",
    "crop_fraction": USUAL_CROP_FRACTION,
}
LONGEST_SIDE = 16_384  # pixels
_SIZES = ("size", "max_size", "min_size", "target_size", "padding")  # as torchvision's transforms name them


def validate(config: Config, *, reads_data: bool = True) -> None:
    """A stored model answers without its data, whatever has become of the reader."""
    undecided = {key: value for key, value in _STAND_INS.items() if getattr(config, key) == "auto"}
    config = config.updated(**undecided)
    _check_side("image_size", config.image_size)
    _check_side("aug.size", config.aug_size)
    groups = [getattr(config, key) for key in KEYS if key not in ("norm", "schedule")]  # Reading checks it.
    _check_preprocessing(config)
    _check(*(group for group in groups if isinstance(group, Component)))
    _check(config.schedule.constructor, config.split.divider)
    _check(*config.callbacks.values(), *config.logger.values())
    _check(*(metric.component for metric in config.metrics.values()))
    if reads_data:
        _check(config.dataset.reader)
    _check_task(config)
    if config.trainer.epochs is None and config.trainer.max_steps is None:
        raise UserError("The run has no length: set trainer.epochs or trainer.max_steps.")
    if config.trainer.replays_graphs and config.trainer.accumulate > 1:
        raise UserError(
            f"trainer.compile={config.trainer.compile} would overwrite the gradients that trainer.accumulate "
            "adds up. Use trainer.compile=true or max-autotune-no-cudagraphs."
        )
    for name in config.set_names:
        own = config.of_set(name)
        with naming_set(name):
            _check_preprocessing(own)
            _check(own.dataset.reader, own.split.divider)


def _check_preprocessing(config: Config) -> None:
    aug = config.aug
    steps = [step for view in aug.view_names() for section in SECTIONS for step in aug.steps(section, view)]
    for step in (inner for outer in steps for inner in outer.nested() if inner.is_stock):
        for name in _SIZES:
            _check_side(f"{step.key}.{name}", step.arguments.get(name))
    _check(config.norm.with_arguments(**dict.fromkeys(config.norm.undecided, 0.5)), *steps)


def _check(*components: Component) -> None:
    for component in components:
        role = "after_norm" if ".after_norm." in component.key else component.key.partition(".")[0]
        supplied = SUPPLIED.get(role, ())
        if role in ("loss", "metrics", "after_norm"):
            component = component.as_comparison(supplied)
        component.check(supplied)
        for argument in component.nested()[1:]:
            argument.check(["optimizer"] if role == "schedule" else ())


def _check_task(config: Config) -> None:
    monitor = config.task.monitor
    try:
        _check(config.task.constructor(config.metrics))
    except UserError as error:
        if not str(error).startswith("task.monitor="):
            raise
        hint = suggest(str(monitor).removeprefix("val/"), config.metrics)
        message = f"{error} It can also be any name in `metrics`. {hint}".strip()
        if monitor in options()["metrics"]:
            message = f"task.monitor={monitor} is not computed unless you add metrics={monitor}."
        raise UserError(message) from None


def require_extras(config: Config) -> None:
    """All that training needs, in one message. A class names its own as `extra`, with one of its modules."""
    missing = {}
    for logger in config.logger.values():
        extra = getattr(logger.locate(), "extra", None)
        if type(extra) is tuple and not is_installed(extra[1]):
            missing[logger.key] = extra[0]
    if missing:
        said = " and ".join(f"{key} needs the '{extra}' extra" for key, extra in missing.items())
        raise UserError(f"This run's {said}. Install that with: {install_command(*missing.values())}")


def _check_side(key: str, value: Any) -> None:
    sides = value if isinstance(value, list | tuple) else [value]
    if any(isinstance(side, int | float) and side > LONGEST_SIDE for side in sides):
        raise UserError(f"{key}={value} is past the limit of {LONGEST_SIDE:,} pixels a side.")


def check_processes(key: str, count: object, most: int) -> None:
    """A machine with many cores may have twice as many as it has cores."""
    cores = cpu_count()
    if not isinstance(count, int) or count <= cores:
        return
    limit = max(most, 2 * cores)
    if count > limit:
        raise UserError(f"{key}={count} is past this machine's limit of {limit}. It has {cores} cores.")
    log.warning(f"{key}={count} is more than this machine's {cores} cores, so they will wait for each other.")


def check_process_counts(config: Config, spawns_ranks: bool) -> None:
    check_processes("loader.workers", config.loader.workers, 128)
    check_processes("trainer.threads", config.trainer.threads, 256)
    if spawns_ranks:
        check_processes("trainer.devices", config.trainer.devices, 32)
