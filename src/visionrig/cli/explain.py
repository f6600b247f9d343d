from argparse import ArgumentParser
from collections.abc import Sequence
from pathlib import Path

from visionrig.cli.arguments import add_images, add_run, check_answered
from visionrig.system.console import progress_bar
from visionrig.system.spreadsheet import write_csv


def main(parser: ArgumentParser, argv: Sequence[str]) -> None:
    add_run(parser)
    add_images(parser)
    parser.add_argument(
        "--out", type=Path, default="explanations", metavar="DIR", help="default: %(default)s"
    )
    parser.add_argument("--label", metavar="CLASS", help="by default, the model's answer for each image")
    parser.add_argument("--layer", metavar="NAME", help="by default, the last that has places")
    args = parser.parse_intermixed_args(argv)

    from visionrig.inference.explaining import Explainer
    from visionrig.inference.predictor import Predictor, each_image
    from visionrig.inference.table import Table

    explainer = Explainer(Predictor.of(args.run, args.device, args.trust_code), args.label, args.layer)
    files, table, faults = list(each_image(args.paths)), Table(args.out), []
    with progress_bar("Explaining", len(files)) as advance:
        for row in explainer.rows(files):
            if "error" in row:
                faults.append(f"{row['path']}: {row['error']}")
            else:
                table.add(row["path"], row)
            advance(1)
    if count := len(files) - len(faults):
        write_csv(args.out / "maps.csv", table.rows())
        print(f"Maps of {count:,} images, and maps.csv with their labels: {args.out.absolute()}")
    check_answered(count, faults, args.paths, "explained")
