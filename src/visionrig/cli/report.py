from argparse import ArgumentParser
from collections.abc import Sequence
from pathlib import Path

from visionrig.cli.arguments import add_where
from visionrig.errors import UserError, some
from visionrig.reports.collect import collect
from visionrig.reports.listing import matching
from visionrig.reports.question import Question
from visionrig.reports.report import report


def main(parser: ArgumentParser, argv: Sequence[str]) -> None:
    parser.add_argument(
        "folders", nargs="+", type=Path, metavar="DIR", help="runs, sweeps, or folders of them"
    )
    parser.add_argument(
        "--out", type=Path, metavar="DIR", help="by default, DIR itself; for several, outputs/report"
    )
    parser.add_argument("--latex", action="store_true", help="also write report.tex")
    parser.add_argument(
        "--baseline", action="append", default=[], metavar="KEY=VALUE", help="judge each row against this one"
    )
    parser.add_argument(
        "--metric",
        action="append",
        default=[],
        metavar="NAME",
        help="one or several; the first ranks the rows",
    )
    parser.add_argument(
        "--best-of",
        action="append",
        default=[],
        metavar="KEY,…",
        help="give each row its best values of these settings",
    )
    add_where(parser, "aug=flip, or 'optimizer.lr<1'")
    args = parser.parse_intermixed_args(argv)
    question = Question.parse(args.metric, args.baseline, args.best_of)
    if not (runs := collect(args.folders)):
        raise UserError(f"There are no runs in {some(args.folders)}.")
    if not (runs := matching(runs, args.where, by_metrics=False)):
        raise UserError("No run matches --where.")
    out = args.out or (args.folders[0] if len(args.folders) == 1 else Path("outputs/report"))
    report(runs, out, question, latex=args.latex)
