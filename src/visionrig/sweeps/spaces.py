"""A search's space: the ranges on its command line, as Optuna's distributions."""

from collections.abc import Mapping
from typing import Any

from hydra.core.override_parser.types import Override, Transformer
from optuna.distributions import BaseDistribution, CategoricalDistribution, FloatDistribution, IntDistribution

from visionrig.errors import UserError
from visionrig.sweeps.grid import Grid

Space = dict[str, BaseDistribution]  # by the override's key, with any + in front


def space_of(grid: Grid, written_out: Mapping[str, Mapping[str, Any]]) -> Space:
    """`written_out` is `hydra.sweeper.search_space`. A value on the command line wins over it."""
    fixed = {each.partition("=")[0] for each in grid.fixed}
    entries: dict[str, Any] = {key: each for key, each in written_out.items() if key not in fixed}
    entries |= {each.get_key_element(): each for each in grid.sweeps}
    space = {}
    for key, entry in entries.items():
        try:
            space[key] = _of_override(entry) if isinstance(entry, Override) else _of_entry(**entry)
        except (TypeError, ValueError) as error:
            raise UserError(f"A search cannot draw values for {key}: {error}") from None
    return space


def _of_override(override: Override) -> BaseDistribution:
    """As in Hydra's own plug-in, whose studies these must fit, a range includes its end."""
    sweep: Any = override.value()
    if override.is_interval_sweep():
        whole = isinstance(sweep.start, int) and isinstance(sweep.end, int)
        return _of_entry(
            "int" if whole else "float", low=sweep.start, high=sweep.end, log="log" in sweep.tags
        )
    if override.is_range_sweep() and not sweep.shuffle:
        whole = all(isinstance(each, int) for each in (sweep.start, sweep.stop, sweep.step))
        return _of_entry("int" if whole else "float", low=sweep.start, high=sweep.stop, step=sweep.step)
    return _of_entry("categorical", choices=list(override.sweep_iterator(transformer=Transformer.encode)))


def _of_entry(
    type: str, choices: Any = None, low: Any = None, high: Any = None, log: bool = False, step: Any = None
) -> BaseDistribution:
    if type == "categorical":
        return CategoricalDistribution(choices)
    if type == "int":
        return IntDistribution(int(low), int(high), log, int(step or 1))
    if type == "float":
        return FloatDistribution(low, high, log, step)
    raise ValueError(f"its type is {type}, and not categorical, int or float.")


def grid_values(space: Space, grid: Grid) -> dict[str, list[Any]]:
    """For the sampler that tries every combination. Here a range leaves out its end, as in a plain sweep."""
    values: dict[str, list[Any]] = {}
    ranges = {each.get_key_element(): each for each in grid.sweeps if each.is_range_sweep()}
    for key, each in space.items():
        if isinstance(each, CategoricalDistribution):
            values[key] = list(each.choices)
        elif key in ranges:
            values[key] = list(ranges[key].sweep_iterator())
        elif isinstance(each, IntDistribution | FloatDistribution) and each.step and not each.log:
            values[key] = [each.low + n * each.step for n in range(round((each.high - each.low) / each.step))]
        else:
            raise UserError(f"The grid sampler needs a list or a range(…) for {key}.")
    return values
