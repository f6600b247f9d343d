import shlex
from argparse import ArgumentParser
from collections.abc import Sequence
from itertools import count
from pathlib import Path

from visionrig.cli.arguments import add_config_dir, add_overrides, check_out, with_data_read
from visionrig.config.overrides import override_key
from visionrig.config.request import compose
from visionrig.errors import UserError, shell_word, some
from visionrig.system.console import log, say

_IDLE = ("split", "optimizer", "schedule", "loss", "metrics", "callbacks", "logger", "sets")


def main(parser: ArgumentParser, argv: Sequence[str]) -> None:
    add_overrides(parser, "data=photos")
    add_config_dir(parser)
    parser.add_argument(
        "--out",
        type=Path,
        metavar="FILE.csv",
        help="the page gets the same name, with .html; default: audit.csv, or audit_2.csv if that is taken",
    )
    args = parser.parse_intermixed_args(argv)
    check_out(out := args.out or _unused_name(), ".csv")
    overrides = with_data_read(args.overrides, args.config_dir, "visionrig audit")
    given = [override_key(each) for each in args.overrides]
    defaults = [] if {"model", "experiment", "init_from"} & set(given) else ["model=timm"]
    request = compose([*defaults, *overrides], args.config_dir)[0]
    if idle := [key for key in given if key.partition(".")[0] in _IDLE]:
        log.warning(f"An audit takes the set as it is and trains nothing, so it has no use for {some(idle)}.")

    from visionrig.audit import writing
    from visionrig.audit.findings import audit

    _refuse_to_replace(out, ",".join(writing.HEADER))
    writing.write_table(found := audit(request), out)
    writing.write_pictures(found, page := out.with_suffix(".html"), shlex.join(args.overrides))
    say(f"{writing.summary(found)}\nTable: {out.absolute()}\nPage: {page.absolute()}")
    say(
        "Look at the page, and correct the table's last column. "
        f"To train without the images that it marks, add {shell_word(f'dataset.exclude={out}')}"
    )


def _unused_name() -> Path:
    """An earlier table may have been corrected by hand."""
    names = (Path(f"audit_{number}.csv" if number > 1 else "audit.csv") for number in count(1))
    return next(each for each in names if not each.exists() and not each.with_suffix(".html").exists())


def _refuse_to_replace(out: Path, header: str) -> None:
    if out.exists() and not out.read_bytes().startswith(header.encode()):
        raise UserError(f"--out: {out} exists, and is not as an audit wrote it. Choose another name.")
    if not out.exists() and (page := out.with_suffix(".html")).exists():
        raise UserError(f"--out: the audit's page would replace {page}. Choose another name.")
