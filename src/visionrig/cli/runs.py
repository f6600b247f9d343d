from argparse import ArgumentParser
from collections.abc import Sequence
from pathlib import Path

from visionrig.cli.arguments import add_where
from visionrig.errors import UserError, some
from visionrig.reports.collect import read_runs
from visionrig.reports.columns import ABSENT, shown
from visionrig.reports.listing import best_first, known_key, listing, lookup, matching
from visionrig.system.console import aligned
from visionrig.system.spreadsheet import csv_text


def main(parser: ArgumentParser, argv: Sequence[str]) -> None:
    parser.add_argument("folders", nargs="*", type=Path, metavar="DIR", help="by default, outputs")
    add_where(parser, "aug=flip, or 'top1>0.9'")
    parser.add_argument("--sort", metavar="METRIC", help="the best first; a setting will also do")
    parser.add_argument("--csv", action="store_true", help="print CSV, at full precision")
    args = parser.parse_intermixed_args(argv)
    folders = args.folders or [Path("outputs")]
    if not (found := read_runs(folders)):
        raise UserError(f"There are no runs in {some(folders)}.")
    order = [known_key(found, args.sort, "--sort")] if args.sort else []
    runs = matching(found, args.where)
    runs = best_first(runs, *order) if order else runs
    settings, metrics = listing(runs, order)
    header = ["run", "status", *settings, *metrics]
    lines = [[str(run.folder.path), *(lookup(run, key) for key in header[1:])] for run in runs]
    if args.csv:
        cells = ([each if isinstance(each, float) else shown(each) for each in line] for line in lines)
        print(
            csv_text([header, *(["" if each == ABSENT else each for each in line] for line in cells)]), end=""
        )
    elif runs:
        words = len(header) - len(metrics)
        texts = [[*map(shown, line[:words]), *map(_figure, line[words:])] for line in lines]
        print("\n".join(aligned(header, texts, words)))
    else:
        print(f"None of the {len(found):,} runs matches.")


def _figure(value: object) -> str:
    return f"{value:#.4g}" if isinstance(value, float) else str(value)
