from argparse import ArgumentParser
from collections.abc import Sequence

from visionrig.cli.arguments import add_overrides, add_run, stored_run


def main(parser: ArgumentParser, argv: Sequence[str]) -> None:
    add_run(parser)
    add_overrides(parser, "data_dir=/data, for a run that has moved")
    args = parser.parse_intermixed_args(argv)

    from visionrig.inference.repeat import resume

    resume(stored_run(args), args.overrides)
