"""The recipes of conf/search/auto.yaml, and the jobs that they stand for."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Annotated, Any, Literal

import numpy as np
from pydantic import Field, NonNegativeInt, PositiveFloat

from visionrig.config.checking import check_arguments
from visionrig.config.overrides import format_value, override_key, quote
from visionrig.config.schema import Config
from visionrig.config.tree import literal, within
from visionrig.errors import UserError
from visionrig.models.vit import PATCH
from visionrig.runs.records import Record

_SCORING_KEYS = "dataset", "split", "task.monitor"
_LENGTH_KEYS = "trainer.epochs", "trainer.max_steps", "trainer.min_epochs", "trainer.min_steps"


class Job(Record):
    """How one differs from the first, which is the command's own run."""

    candidate: str = "default"
    settings: Sequence[str] = ()  # overrides, beside those that the next fields stand for
    size: float = 1
    length: float = 1
    cost: float = 1
    seed: int = 0  # is added to the command's
    starts_from: str | None = None  # the name of another job's folder
    folder: str | None = None  # its name, once it has run

    @property
    def experiment(self) -> tuple[object, ...]:
        return sorted(self.settings), self.size, self.length, self.seed, self.starts_from

    def list_overrides(self, first: Config, sweep: Path) -> list[str]:
        overrides = list(self.settings)
        if self.size != 1:
            sides = np.atleast_1d(first.image_size)
            unit = 8 if (sides % PATCH).any() else PATCH
            scaled = (unit * np.rint(sides * self.size / unit).clip(min=1)).astype(int).tolist()
            overrides.append(f"image_size={format_value(scaled if len(scaled) > 1 else scaled[0])}")
        for name, count in (("epochs", first.trainer.epochs), ("max_steps", first.trainer.max_steps)):
            if self.length != 1 and count:
                overrides.append(f"trainer.{name}={max(1, round(self.length * int(count)))}")
        if self.seed:
            overrides.append(f"seed={first.seed + self.seed}")
        if self.starts_from:
            overrides.append(f"init_from={quote(literal(str(sweep / self.starts_from)))}")
        return overrides


@dataclass(frozen=True)
class Candidate:
    models: list[str] | None = None  # the options of `model` that it suits
    not_for: list[str] = field(default_factory=list)  # those that it does not
    builds_on: Literal["default", "settings", "weights"] = "default"  # The last two are the best job's.
    overrides: list[Annotated[str, Field(pattern="=")]] = field(default_factory=list)
    size: PositiveFloat = 1
    length: PositiveFloat | Annotated[list[PositiveFloat], Field(min_length=2, max_length=2)] = 1
    cost: PositiveFloat | None = None  # of the model that it names, as a multiple of the default's
    seeds: NonNegativeInt = 0  # It runs up to this many times, each with another seed.

    @property
    def keys(self) -> list[str]:
        """Those that it sets."""
        implied = {"image_size": self.size != 1, "trainer.epochs": self.length != 1, "seed": self.seeds}
        implied["init_from"] = self.builds_on == "weights"
        return [*map(override_key, self.overrides), *(key for key, is_set in implied.items() if is_set)]

    def suits(self, model: str) -> bool:
        return model in (self.models or [model]) and model not in self.not_for

    def contradicts(self, given: Collection[str]) -> bool:
        """Whether it would change something that the command has set."""
        own = [key for key in self.keys if key != "seed"]
        own += _LENGTH_KEYS if self.length != 1 else ()
        own += ["init_from"] if "model.name" in own else []  # Those weights would not fit.
        return any(within(key, own) for key in given)

    def make_job(self, name: str, best: Job, earlier: Sequence[Job]) -> Job:
        """At its greatest length."""
        base = Job() if self.builds_on == "default" else best
        settings = {override_key(override): override for override in (*base.settings, *self.overrides)}
        inherited_start = None if "model.name" in self.keys else base.starts_from
        return Job(
            candidate=name,
            settings=list(settings.values()),
            size=round(base.size * self.size, 3),
            length=base.length if self.length == 1 else float(np.max(self.length)),
            cost=self.cost or base.cost,
            seed=1 + max(job.seed for job in earlier) if self.seeds else 0,
            starts_from=base.folder if self.builds_on == "weights" else inherited_start,
        )


@dataclass(frozen=True)
class AutoSettings:
    minutes: PositiveFloat
    candidates: dict[str, dict[str, Any] | None]


def read_settings(tree: Mapping[str, Any]) -> tuple[float, dict[str, Candidate]]:
    """The seconds, and the candidates that have not been set to null."""
    check_arguments(AutoSettings, dict(tree), "search")
    candidates = {}
    for name, settings in tree["candidates"].items():
        if settings is not None:
            check_arguments(Candidate, settings, f"search.candidates.{name}")
            candidates[name] = Candidate(**settings)
            if shared := [key for key in candidates[name].keys if within(key, _SCORING_KEYS)]:
                raise UserError(f"search.candidates.{name} sets {shared[0]}, but all must be scored alike.")
    return 60 * tree["minutes"], candidates
