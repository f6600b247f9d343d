"""`list` and `completion`, which show the options and keys that there are."""

import os
from argparse import SUPPRESS, ArgumentParser
from collections.abc import Sequence
from contextlib import suppress
from itertools import pairwise

from visionrig.cli import COMMANDS
from visionrig.errors import UserError, suggest

# Hydra's own script knows no subcommands, so this one asks `visionrig` instead.
_SCRIPT = "complete -o nospace -o default -C 'visionrig completion --' visionrig"
_TAKE_OVERRIDES = ("train", "preview", "stats", "audit")


def list_options(parser: ArgumentParser, argv: Sequence[str]) -> None:
    from visionrig.cli.arguments import add_config_dir
    from visionrig.config.options import options, use_config_dirs

    parser.add_argument("group", nargs="?", metavar="GROUP", help="such as aug; by default, all groups")
    add_config_dir(parser)
    args = parser.parse_args(argv)
    use_config_dirs(args.config_dir)
    groups = options(args.config_dir)
    if args.group and args.group not in groups:
        raise UserError(f"There is no group '{args.group}'. {suggest(args.group, groups)}")
    for group in [args.group] if args.group else groups:
        width = max(map(len, groups[group]))
        print(group, *(f"  {name:<{width}}  {text}" for name, text in groups[group].items()), sep="\n")


def complete(parser: ArgumentParser, argv: Sequence[str]) -> None:
    # The shell passes the program, the word in hand and the word before it.
    parser.add_argument("asked", nargs="*", help=SUPPRESS)
    asked = parser.parse_args(argv).asked
    if not asked:
        print(_SCRIPT)
        return
    line = os.environ.get("COMP_LINE", "")
    line = line[: int(os.environ.get("COMP_POINT", len(line)))]
    *before, current = line.split()[1:] + ([""] if line.endswith(" ") else []) or [""]
    # The shell breaks words at = too, and replaces only the last piece.
    kept = len(current) - len(asked[1]) if len(asked) > 1 else 0
    for candidate in _candidates(before, current):
        if candidate.startswith(current):
            print(candidate[kept:])


def _candidates(before: list[str], current: str) -> list[str]:
    if not before:
        return [f"{name} " for name in COMMANDS]
    from visionrig.config.composition import compose_with_hydra
    from visionrig.config.options import options
    from visionrig.config.tree import flatten, plain

    folders = [word for flag, word in pairwise(before) if flag in ("--config-dir", "-cd")]
    groups = options(folders)
    if before == ["list"]:
        return [f"{group} " for group in groups]
    if before[0] not in _TAKE_OVERRIDES:
        return []
    if "=" in current:
        group = current.lstrip("+").partition("=")[0].partition("@")[0]
        typed = current[: max(map(current.rfind, "=,[")) + 1]
        return [typed + option for option in groups.get(group, ())]
    keys = list(groups)
    chosen = [word for word in before if word.partition("=")[0] in groups and "," not in word]
    with suppress(UserError):
        keys += [key for key in flatten(plain(compose_with_hydra(chosen, folders))) if not key.endswith("_")]
    return [f"{key}=" for key in keys]
