"""`report`, `runs` and `diff`, which read run folders and need no torch."""

from argparse import ArgumentParser
from collections.abc import Sequence
from pathlib import Path

from visionrig.cli.arguments import add_out, add_repeatable
from visionrig.errors import UserError, some
from visionrig.reports import listing
from visionrig.reports.runs import collect, read_runs
from visionrig.runs.folder import RunFolder
from visionrig.system.console import say
from visionrig.system.processes import long_imports


def report(parser: ArgumentParser, argv: Sequence[str]) -> None:
    parser.add_argument(
        "folders", nargs="+", type=Path, metavar="DIR", help="runs, sweeps, or folders of them"
    )
    add_out(parser, "DIR", "by default, DIR itself; for several, outputs/report")
    parser.add_argument("--latex", action="store_true", help="also write report.tex")
    add_repeatable(parser, "--baseline", metavar="KEY=VALUE", help="judge each row against this one")
    add_repeatable(parser, "--metric", metavar="NAME", help="one or several; the first ranks the rows")
    add_repeatable(
        parser, "--best-of", metavar="KEY,…", help="give each row its best values of these settings"
    )
    add_repeatable(parser, "--where", metavar="KEY=VALUE", help="such as aug=flip, or 'optimizer.lr<1'")
    add_repeatable(
        parser, "--rename", metavar="OLD=NEW", help="show a setting, a value or a metric under another name"
    )
    args = parser.parse_intermixed_args(argv)

    with long_imports():  # The other commands need not wait for SciPy.
        from visionrig.reports.comparison import Question
        from visionrig.reports.report import write_report

    question = Question.parse(args.metric, args.baseline, args.best_of, args.rename)
    found = collect(args.folders)
    if not found:
        raise UserError(f"There are no runs in {some(args.folders)}.")
    runs = listing.filter_runs(found, args.where, by_metrics=False)
    if not runs:
        raise UserError("No run matches --where.")
    out = args.out or (args.folders[0] if len(args.folders) == 1 else Path("outputs/report"))
    write_report(runs, out, question, latex=args.latex)


def list_runs(parser: ArgumentParser, argv: Sequence[str]) -> None:
    parser.add_argument("folders", nargs="*", type=Path, metavar="DIR", help="by default, outputs")
    add_repeatable(parser, "--where", metavar="KEY=VALUE", help="such as aug=flip, or 'top1>0.9'")
    parser.add_argument("--sort", metavar="METRIC", help="the best first; a setting will also do")
    parser.add_argument("--csv", action="store_true", help="print CSV, at full precision")
    args = parser.parse_intermixed_args(argv)
    folders = args.folders or [Path("outputs")]
    found = read_runs(folders)
    if not found:
        raise UserError(f"There are no runs in {some(folders)}.")
    sort_key = listing.find_key(found, args.sort, "--sort") if args.sort else ""
    runs = listing.filter_runs(found, args.where)
    if runs or args.csv:
        print(listing.format_runs(runs, sort_key, as_csv=args.csv), end="")
    else:
        print(f"None of the {len(found):,} runs matches.")


def diff(parser: ArgumentParser, argv: Sequence[str]) -> None:
    parser.add_argument("runs", nargs=2, type=Path, metavar="RUN", help="a run's folder")
    args = parser.parse_args(argv)

    from visionrig.reports.differences import list_differences

    for heading, lines in list_differences(*map(RunFolder.open, args.runs)).items():
        say("\n  ".join([f"{heading}:", *lines]) if lines else f"{heading}: the same")
