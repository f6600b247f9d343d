"""From overrides to a request for one run."""

import shlex
import sys
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from omegaconf import DictConfig

from visionrig.config.composition import choices_of, compose_with_hydra, explaining_errors
from visionrig.config.groups import name_whole_sections
from visionrig.config.identity import Settings, settings_of
from visionrig.config.options import use_config_dirs
from visionrig.config.overrides import override_key, quote_for_hydra
from visionrig.config.passwords import hide
from visionrig.config.recipes import fit_recipe
from visionrig.config.schema import KEYS, Config
from visionrig.config.tree import plain, within
from visionrig.errors import UserError, suggest
from visionrig.own_code.finding import collect
from visionrig.own_code.snapshot import Snapshot
from visionrig.runs.records import Provenance, now


@dataclass(frozen=True)
class Request:
    """A run as the user asked for it, with every `auto` still to be decided."""

    config: Config
    overrides: Sequence[str] = ()
    choices: dict[str, str] = field(default_factory=dict)  # the option taken from each group
    config_dirs: Sequence[str] = ()
    notes: Sequence[str] = ()  # lines for the run's log about how the config was composed
    origin: dict[str, Any] = field(default_factory=dict)  # for a stored run, how it was first asked for
    swept: Sequence[str] = ()  # the keys that vary in its sweep
    jobs: int = 1  # how many runs share this machine's cores
    device: str | None = None  # the one that its launcher has set aside for it
    code: Snapshot = field(default_factory=Snapshot)  # the user's own modules that it runs

    @property
    def overridden(self) -> list[str]:
        return [override_key(override) for override in self.overrides]

    @property
    def settings(self) -> Settings:
        """As they are written, so that they are the same on every machine."""
        return settings_of(self.config.tree)

    def provenance(self) -> Provenance:
        """As much of it as is known before any data has been read."""
        return Provenance(
            command=shlex.join(hide(sys.argv)),
            overrides=hide(list(self.overrides)),
            choices=self.choices,
            config_dirs=list(self.config_dirs),
            settings={
                key: hide(value) if within(key, ["logger"]) else value for key, value in self.settings.items()
            },
            started=now(),
        ).updated(**self.origin)


def compose(
    overrides: Sequence[str], config_dirs: Sequence[str | Path] = (), earlier: Snapshot | None = None
) -> tuple[Request, Path]:
    """The request, and the folder that it would run in."""
    config = compose_with_hydra(list(map(quote_for_hydra, overrides)), config_dirs)
    with explaining_errors(overrides, config_dirs):
        folder = Path(config.hydra.run.dir).expanduser().absolute()
    return request_from(config, config.hydra, earlier), folder


def request_from(config: DictConfig, hydra_config: DictConfig, earlier: Snapshot | None = None) -> Request:
    """Of the user's modules, those in `earlier` are taken from there and not from their files."""
    overrides = plain(hydra_config.overrides)["task"]
    choices = choices_of(hydra_config)
    sources = hydra_config.runtime.config_sources
    folders = [source.path for source in sources if source.schema == "file" and source.provider != "main"]
    use_config_dirs(folders)
    tree = plain(config)
    if hydra_config.runtime.choices.get("search"):  # Its settings are the sweep's, and no part of a job.
        tree.pop("search", None)
    known = [*KEYS, "sets"]
    for key in tree:
        if key not in known and f"${{{key}" not in str(tree):  # The user may add a key to refer to.
            hint = suggest(key, known)
            raise UserError(f"There is no setting '{key}', and nothing refers to ${{{key}}}. {hint}")
    fit = fit_recipe(tree, overrides, choices, folders)
    tree = fit.applied(tree)
    notes = [*fit.notes, *name_whole_sections(tree.get("aug"))]
    fitted = Config(tree)
    return Request(fitted, overrides, choices, folders, notes, code=collect(fitted.targets(), earlier))
