from argparse import ArgumentParser
from collections.abc import Sequence
from pathlib import Path

from visionrig.reports.differences import differences
from visionrig.runs.folder import RunFolder
from visionrig.system.console import say


def main(parser: ArgumentParser, argv: Sequence[str]) -> None:
    parser.add_argument("runs", nargs=2, type=Path, metavar="RUN", help="a run's folder")
    args = parser.parse_args(argv)
    for heading, lines in differences(*map(RunFolder.open, args.runs)).items():
        say("\n  ".join([f"{heading}:", *lines]) if lines else f"{heading}: the same")
