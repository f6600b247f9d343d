from argparse import ArgumentParser
from collections.abc import Sequence
from pathlib import Path

from visionrig.cli.arguments import add_run, stored_run


def main(parser: ArgumentParser, argv: Sequence[str]) -> None:
    add_run(parser)
    parser.add_argument(
        "--format", choices=("onnx", "pt2"), help="by default, onnx unless --out ends in .pt2"
    )
    parser.add_argument("--out", type=Path, metavar="FILE", help="by default, model.onnx or model.pt2 in RUN")
    args = parser.parse_args(argv)
    kind = args.format or ("pt2" if args.out and args.out.suffix == ".pt2" else "onnx")
    out = (args.out or args.run / f"model.{kind}").absolute()

    from visionrig.inference.export import export

    notes = export(stored_run(args), kind, out)
    print(f"Model: {out}\nIts classes, input and resize rule: {notes}")
