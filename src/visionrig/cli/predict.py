from argparse import ArgumentParser
from collections.abc import Sequence
from pathlib import Path

from visionrig.cli.arguments import add_run
from visionrig.errors import UserError, indented, some
from visionrig.runs.spreadsheet import csv_text, write_csv


def main(parser: ArgumentParser, argv: Sequence[str]) -> None:
    add_run(parser)
    parser.add_argument("paths", nargs="+", type=Path, metavar="PATH", help="image files, or folders of them")
    parser.add_argument("--out", type=Path, metavar="FILE.csv", help="by default, the table is printed")
    parser.add_argument("--top-k", type=int, default=5, metavar="K", help="labels for each image; default: 5")
    parser.add_argument("--device", default="auto", help="cpu, cuda, cuda:N or mps")
    args = parser.parse_intermixed_args(argv)
    if args.out and not args.out.parent.is_dir():
        raise UserError(f"--out: there is no folder {args.out.parent}.")

    from visionrig.inference.predictor import Predictor

    rows = list(Predictor.of(args.run, args.device, args.trust_code).rows(args.paths, args.top_k))
    if not rows:
        raise UserError(f"There are no images in {some(args.paths)}.")
    if answered := [row for row in rows if "error" not in row]:
        table = [list(answered[0]), *(list(row.values()) for row in answered)]
        if args.out:
            write_csv(args.out, table)
            print(f"{len(answered):,} predictions: {args.out.absolute()}")
        else:
            print(csv_text(table), end="")
    if faults := [f"{row['path']}: {row['error']}" for row in rows if "error" in row]:
        raise UserError(
            f"{len(faults):,} of {len(rows):,} files were not predicted:{indented(faults, len(faults))}"
        )
