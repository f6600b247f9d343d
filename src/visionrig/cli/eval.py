import json
from argparse import ArgumentParser
from collections.abc import Sequence
from pathlib import Path

from visionrig.cli.arguments import add_overrides, add_run, check_out, stored_run
from visionrig.runs.scores import figure, worth_showing
from visionrig.system.storage import write_text


def main(parser: ArgumentParser, argv: Sequence[str]) -> None:
    add_run(parser)
    add_overrides(parser, "task.tta=flip, or dataset=folder dataset.root=photos")
    parser.add_argument("--out", type=Path, metavar="FILE.json", help="also write the metrics here")
    args = parser.parse_intermixed_args(argv)
    if args.out:
        check_out(args.out)

    from visionrig.inference.scoring import evaluate

    metrics = evaluate(run := stored_run(args), args.overrides)
    shown = worth_showing(metrics, len(run.folder.result().output_classes))
    width = max(map(len, shown))
    print("\n".join(f"{name:<{width}}  {figure(value)}" for name, value in shown.items()))
    if args.out:
        write_text(args.out, json.dumps(metrics, indent=2) + "\n")
