"""Arguments that several commands take."""

from argparse import ArgumentParser, Namespace
from pathlib import Path
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from visionrig.inference.stored import StoredRun


def add_config_dir(parser: ArgumentParser) -> None:
    parser.add_argument(
        "--config-dir",
        "-cd",
        action="append",
        default=[],
        metavar="DIR",
        help="a folder with options of your own",
    )


def add_overrides(parser: ArgumentParser, example: str) -> None:
    parser.add_argument("overrides", nargs="*", default=[], metavar="OVERRIDE", help=f"such as {example}")


def add_run(parser: ArgumentParser) -> None:
    parser.add_argument("run", type=Path, metavar="RUN", help="a run's folder")
    parser.add_argument(
        "--trust-code", action="store_true", help="let its config call code other than visionrig's"
    )


def stored_run(args: Namespace) -> "StoredRun":
    from visionrig.inference.stored import StoredRun

    return StoredRun.open(args.run, args.trust_code)
