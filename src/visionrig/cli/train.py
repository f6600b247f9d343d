"""`visionrig train`: Hydra's own command line, with its mistakes explained."""

from argparse import ArgumentParser, Namespace
from collections.abc import Sequence
from functools import partial
from pathlib import Path

from hydra.types import RunMode
from omegaconf import DictConfig

from visionrig.cli.arguments import with_data_read
from visionrig.config.composition import choices_of, compose_with_hydra, explaining_errors
from visionrig.config.hydra_versions import allowing
from visionrig.config.options import use_config_dirs
from visionrig.config.overrides import quote_for_hydra, with_fitting_task
from visionrig.config.passwords import hide_in_override
from visionrig.config.recipes import fit_recipe
from visionrig.config.roots import is_stored, with_root
from visionrig.config.tree import find_targets, plain
from visionrig.errors import UserError, shell_word
from visionrig.private_apis import hydra_argument_parser
from visionrig.sweeps.grid import Grid, drop_superseded, parse_grid
from visionrig.sweeps.launch import hydra_app


def main(_: ArgumentParser, argv: Sequence[str]) -> None:
    argv = list(map(hide_in_override, argv))
    args = hydra_argument_parser().parse_intermixed_args(argv)
    given = args.overrides or []
    if args.experimental_rerun:
        raise UserError("To run a stored run again, use: visionrig rerun RUN")
    config_dirs = [str(Path(args.config_dir).expanduser())] if args.config_dir else []
    written = [argument for argument in argv if argument not in given]
    command = " ".join(["visionrig train", *map(shell_word, written)])
    if args.config_path or args.config_name:
        folder = Path(args.config_path or args.config_dir or ".").expanduser()
        root = folder / f"{(args.config_name or 'config').removesuffix('.yaml')}.yaml"
        given = with_root(root, given, args.multirun)
        if not is_stored(root) and args.config_path:
            config_dirs.append(str(folder))
    use_config_dirs(config_dirs)
    overrides = drop_superseded(map(quote_for_hydra, with_data_read(given, config_dirs, command)))
    with_fitting_task(partial(_train, args, _without_folders(written), config_dirs), overrides)


def _without_folders(flags: Sequence[str]) -> list[str]:
    """Hydra gets our root and the user's folders in other ways."""
    parser = ArgumentParser(add_help=False, allow_abbrev=False)
    for names in (("--config-dir", "-cd"), ("--config-path", "-cp"), ("--config-name", "-cn")):
        parser.add_argument(*names)
    return parser.parse_known_args(flags)[1]


def _train(args: Namespace, flags: list[str], config_dirs: list[str], overrides: list[str]) -> None:
    if args.help or args.hydra_help or args.info or args.shell_completion:
        hydra_app.run_hydra(flags, overrides, config_dirs)
        return
    grid = parse_grid(overrides, config_dirs)
    config = compose_with_hydra(grid.first, config_dirs)
    callbacks = find_targets(plain(config.hydra.callbacks))
    with allowing(node["_target_"] for _, node in callbacks):
        _launch(args, flags, grid, config)


def _launch(args: Namespace, flags: list[str], grid: Grid, config: DictConfig) -> None:
    config_dirs = grid.config_dirs
    launch = partial(hydra_app.run_hydra, flags, grid.overrides, config_dirs)
    job = config.hydra.job
    if args.cfg:
        launch(*fit_recipe(plain(config), grid.first, choices_of(config.hydra), config_dirs).as_overrides())
    elif args.multirun or config.hydra.mode is RunMode.MULTIRUN:
        if failure := hydra_app.run_sweep(flags, grid, config).failure:
            raise UserError(failure)
    elif grid.swept or "BasicLauncher" not in config.hydra.launcher._target_:
        cause = f"{grid.swept[0]} has several values" if grid.swept else "A launcher runs the jobs of a sweep"
        raise UserError(f"{cause}, so add -m. (A single list is written [a,b].)")
    elif config.hydra.callbacks or job.env_set or job.chdir:
        launch()
    else:  # Nothing is left for Hydra to do, and it would compose the config twice more.
        with explaining_errors(grid.first, config_dirs):
            folder = Path(config.hydra.run.dir)
        hydra_app.run_alone(config, config.hydra, folder)
