from argparse import ArgumentParser
from collections.abc import Sequence
from pathlib import Path

from visionrig.cli.arguments import add_overrides, add_run, stored_run


def main(parser: ArgumentParser, argv: Sequence[str]) -> None:
    add_run(parser)
    add_overrides(parser, "task.confidence=0.5, for a detector")
    parser.add_argument(
        "--format", choices=("onnx", "pt2"), help="by default, onnx unless --out ends in .pt2"
    )
    parser.add_argument("--out", type=Path, metavar="FILE", help="by default, model.onnx or model.pt2 in RUN")
    args = parser.parse_intermixed_args(argv)
    kind = args.format or ("pt2" if args.out and args.out.suffix == ".pt2" else "onnx")
    out = (args.out or args.run / f"model.{kind}").absolute()

    from visionrig.inference.export import export

    notes = export(stored_run(args), kind, out, args.overrides)
    print(f"Model: {out}\nIts classes, input and resize rule: {notes}")
