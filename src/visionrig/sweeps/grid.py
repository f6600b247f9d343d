"""The jobs that a multirun's overrides stand for."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from itertools import islice, product
from types import SimpleNamespace
from typing import Any

from hydra.core.override_parser.overrides_parser import OverridesParser
from hydra.core.override_parser.types import Override
from omegaconf import DictConfig

from visionrig.config.composition import explaining_errors
from visionrig.config.options import options
from visionrig.config.overrides import override_key
from visionrig.errors import UserError

MOST_JOBS = 10_000


@dataclass(frozen=True)
class Grid:
    overrides: list[str]
    config_dirs: Sequence[str]
    axes: list[list[str]]  # each override as the list of its single-valued forms, or of an interval's ends
    sweeps: list[Override]  # those with several values

    @property
    def swept(self) -> list[str]:
        return [override_key(sweep.get_key_element()) for sweep in self.sweeps]

    @property
    def first(self) -> list[str]:
        return [axis[0] for axis in self.axes]

    @property
    def fixed(self) -> list[str]:
        return [override for override in self.first if override_key(override) not in self.swept]

    def list_jobs(self) -> list[list[str]]:
        sizes = list(map(len, self.axes))
        if math.prod(sizes) > MOST_JOBS:
            count = f"{math.prod(sizes):,}" if max(sizes) <= MOST_JOBS else f"more than {MOST_JOBS:,}"
            raise UserError(
                f"This sweep has {count} jobs, and the limit is {MOST_JOBS:,}. Sweep fewer values, or let "
                "search=optuna choose among them."
            )
        return list(map(list, product(*self.axes)))

    def list_probes(self) -> list[list[str]]:
        """A search's jobs are not known yet, so these try each choice, and each end of a range, once."""
        ranges = {sweep.get_key_element() for sweep in self.sweeps if sweep.is_range_sweep()}
        probes = [self.first]
        for first, *others in self.axes:
            for other in others[-1:] if first.partition("=")[0] in ranges else others:
                probes.append([other if override == first else override for override in self.first])
        return probes


def drop_superseded(overrides: Iterable[str]) -> list[str]:
    """The last value of a key wins, whether it is a single one or a sweep."""
    return list({override.partition("=")[0]: override for override in overrides}.values())


def parse_grid(overrides: Sequence[str], config_dirs: Sequence[str]) -> Grid:
    def list_options(group: str, **_: object) -> list[str]:
        return sorted(options(config_dirs).get(group, ()))

    loader: Any = SimpleNamespace(get_group_options=list_options)  # Hydra's parser needs it for `glob(*)`.
    overrides = drop_superseded(overrides)
    with explaining_errors(overrides, config_dirs):
        parsed = OverridesParser.create(loader).parse_overrides(overrides)
    sweeps = [override for override in parsed if override.is_sweep_override()]
    return Grid(overrides, config_dirs, list(map(_expand, parsed)), sweeps)


def add_configured_axes(grid: Grid, config: DictConfig) -> Grid:
    """Add what `hydra.sweeper.params` sweeps."""
    if params := config.hydra.sweeper.get("params"):
        configured = [f"{key}={value}" for key, value in params.items()]
        grid = parse_grid([*configured, *grid.overrides], grid.config_dirs)
    for key in grid.swept:
        if key in ("name", "launcher", "search") or key.startswith("hydra"):
            raise UserError(f"{key} cannot be swept: all jobs of a sweep share it.")
    return grid


def _expand(override: Override) -> list[str]:
    if not override.is_sweep_override():
        return [str(override.input_line)]
    sweep: Any = override.value()
    if override.is_interval_sweep():
        values = [sweep.start, sweep.end]
    else:
        values = list(islice(override.sweep_string_iterator(), MOST_JOBS + 1))
    if not values:
        raise UserError(f"{override.input_line} has no values to sweep.")
    return [f"{override.get_key_element()}={value}" for value in values]
