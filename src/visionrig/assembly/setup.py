"""Resolving a request: reading its data, and deciding every `auto`."""

import copy
import os
from dataclasses import dataclass, replace

import torch
from torchvision.transforms import v2

from visionrig.assembly import preprocessing
from visionrig.assembly.dataset import anchor_paths, read_split
from visionrig.assembly.pipelines import build_pipeline, output_shape
from visionrig.assembly.task import build_task, try_model
from visionrig.assembly.validation import validate
from visionrig.augment import Normalize
from visionrig.config import targets
from visionrig.config.compose import Request
from visionrig.config.tree import Config, interpolated
from visionrig.console import log
from visionrig.data.feed import Feed
from visionrig.errors import UserError
from visionrig.processes import usable_cores
from visionrig.tasks import Task
from visionrig.training import Trainer
from visionrig.training.devices import choose_device, choose_precision
from visionrig.training.ranks import Ranks
from visionrig.training.trainer import DEFAULT_EPOCHS

_MOST_WORKERS = 8


@dataclass(frozen=True)
class Setup:
    config: Config  # nothing in it is left to decide
    feed: Feed
    trainer: Trainer
    eval_shape: tuple[int, int, int]

    def task(self, *, fresh: bool) -> Task:
        task = build_task(self.config, self.feed.data.classes, self.feed.shape, fresh=fresh)
        try_model(task, self.config, [self.feed.shape, self.eval_shape])
        return task

    def feed_for(self, ranks: Ranks, device: torch.device) -> Feed:
        return replace(self.feed, rank=ranks.rank, world=ranks.world, device=device)


def resolve(request: Request, ranks: Ranks | None = None) -> Setup:
    """Resolving a resolved config changes nothing."""
    validate(request.config)
    draft = copy.deepcopy(request.config)
    draft.pop("launcher", None)
    cores = _decide_trainer(draft, request, ranks or Ranks())
    anchor_paths(draft)
    weights = preprocessing.weights_preprocessing(draft)
    data = read_split(draft)
    counts = ", ".join(f"{count:,} {part}" for part, count in data.counts.items())
    log.info(f"data: {counts} images in {len(data.classes):,} classes")
    preprocessing.decide_input(draft, data, weights)
    preprocessing.fit_to_size(draft, data)

    aug, channels = interpolated(draft, "aug"), interpolated(draft, "channels")
    loading = targets.build(interpolated(draft, "loader"), "loader")
    train, evaluate = (
        build_pipeline(aug, section, Normalize(0, 1), in_memory=data.in_memory, reference=loading.reference)
        for section in ("train", "eval")
    )
    shape, eval_shape = (output_shape(pipeline, data, channels) for pipeline in (train, evaluate))
    if shape[0] != eval_shape[0]:
        raise UserError(
            f"aug.train gives {shape[0]} channels and aug.eval {eval_shape[0]}. Set channels= instead."
        )
    preprocessing.decide_norm(draft, data, weights, shape[0])
    normalize = targets.build(interpolated(draft, "norm"), "norm")
    normalize.check(shape[0])
    train, evaluate = (replace(pipeline, normalize=normalize) for pipeline in (train, evaluate))
    log.info(f"aug: {train.describe()}")

    if loading.workers == "auto":
        # On a CPU, workers would compete with the model for its cores; threads between steps do not.
        on_cpu = draft["trainer"]["device"] == "cpu"
        needed = any(each.reason and not (on_cpu and each.is_threaded) for each in (train, evaluate))
        loading = replace(loading, workers=min(cores, _MOST_WORKERS) if needed else 0)
        draft["loader"]["workers"] = loading.workers
    config = interpolated(draft)
    feed = Feed(data, train, evaluate, loading, channels, shape, config["seed"])
    setup = Setup(config, feed, targets.build(config["trainer"], "trainer"), eval_shape)
    _check_fit(setup, request, draft)
    return setup


def _decide_trainer(draft: Config, request: Request, ranks: Ranks) -> int:
    """Returns the cores that each rank has to itself."""
    trainer: Trainer = targets.build(interpolated(draft, "trainer"), "trainer")
    if ranks.world > 1 and trainer.devices not in (1, ranks.world, ranks.local_world):
        raise UserError(f"trainer.devices={trainer.devices}, but torchrun has started {ranks.world} ranks.")
    local_ranks = ranks.local_world if ranks.world > 1 else trainer.devices
    cores = max(1, usable_cores() // (request.jobs * local_ranks))
    device = choose_device(request.device or trainer.device, local_ranks)
    limit = os.environ.get("OMP_NUM_THREADS", "")
    choices = {
        "epochs": None if trainer.max_steps else DEFAULT_EPOCHS,
        "threads": min(cores, int(limit)) if limit.isdigit() and int(limit) else cores,
        "precision": choose_precision(device),
    }
    draft["trainer"] |= {key: value for key, value in choices.items() if getattr(trainer, key) == "auto"}
    draft["trainer"] |= {"device": device, "devices": ranks.world if ranks.world > 1 else trainer.devices}
    return cores


def _check_fit(setup: Setup, request: Request, draft: Config) -> None:
    """Settings that are each valid, but do not go with this data."""
    feed, trainer = setup.feed, setup.trainer
    if trainer.epochs is None and trainer.max_steps is None:
        raise UserError("The run has no length: set trainer.epochs or trainer.max_steps.")
    if trainer.patience and not feed.data.counts["val"]:
        raise UserError("trainer.patience needs validation images, and split=none leaves none.")
    replace(feed, world=trainer.devices).training()
    steps = {**feed.train_pipeline.per_image, **feed.train_pipeline.batched, **feed.train_pipeline.after_norm}
    flips = v2.RandomHorizontalFlip | v2.RandomVerticalFlip
    mirroring = [key for key, step in steps.items() if isinstance(step, flips) and step.p > 0]
    mirroring += ["task.tta"] * ("flip" in str(setup.config["task"].get("tta")))
    if mirroring and not feed.data.mirror_safe:
        log.warning(
            f"{mirroring[0]} flips digits or letters, which changes what they are. aug=shift has no flip."
        )
    for key in ("interpolation", "crop_fraction"):
        if key in request.overridden and f"${{{key}}}" not in str(draft):
            log.warning(f"{key} has no effect: no aug step uses it, and the images need no resizing")
    if "loader.workers" in request.overridden and feed.settings.workers and not feed.train_pipeline.reason:
        log.warning("loader.workers has no effect on training: the batched path needs no workers")
