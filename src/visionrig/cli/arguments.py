"""Arguments that several commands take."""

from argparse import ArgumentParser, Namespace
from collections.abc import Sequence
from importlib import import_module
from pathlib import Path

from visionrig.config.overrides import has_data
from visionrig.errors import UserError, indented, some
from visionrig.system.processes import long_imports


def parse_and_import_torch(parser: ArgumentParser, argv: Sequence[str]) -> Namespace:
    """In this order, so that `--help` and a misspelt flag are answered at once."""
    args = parser.parse_intermixed_args(argv)
    with long_imports():
        import_module("torchvision")
    return args


def add_repeatable(parser: ArgumentParser, *flags: str, metavar: str, help: str) -> None:
    parser.add_argument(*flags, action="append", default=[], metavar=metavar, help=help)


def add_config_dir(parser: ArgumentParser) -> None:
    add_repeatable(parser, "--config-dir", "-cd", metavar="DIR", help="a folder with options of your own")


def add_overrides(parser: ArgumentParser, example: str) -> None:
    parser.add_argument("overrides", nargs="*", default=[], metavar="OVERRIDE", help=f"such as {example}")


def add_out(parser: ArgumentParser, metavar: str, help: str = "", default: str | None = None) -> None:
    help = help or f"default: {default}"
    parser.add_argument("--out", type=Path, default=default, metavar=metavar, help=help)


def add_run(parser: ArgumentParser, what: str = "a run's folder") -> None:
    parser.add_argument("run", type=Path, metavar="RUN", help=what)
    parser.add_argument(
        "--trust-code", action="store_true", help="let its config call code other than visionrig's"
    )


def add_runs(parser: ArgumentParser, also: str = "") -> None:
    add_run(parser, f"a run's folder, or a sweep's for the ensemble of its best runs{also}")
    parser.add_argument(
        "--with", dest="others", action="append", default=[], metavar="RUN", help="add this to the ensemble"
    )


def add_uncalibrated(parser: ArgumentParser) -> None:
    parser.add_argument(
        "--uncalibrated", action="store_true", help="a classifier's confidences as it has learnt them"
    )


def add_images(parser: ArgumentParser, what: str = "image files, folders or tables of them") -> None:
    parser.add_argument("paths", nargs="+", metavar="PATH", help=what)
    parser.add_argument("--device", default="auto", help="cpu, cuda, cuda:N or mps")


def check_out(file: Path, *suffixes: str) -> None:
    """Call this before any slow work is done. Without `suffixes`, the file may have any."""
    if not file.parent.is_dir():
        raise UserError(f"--out: there is no folder {file.parent}.")
    if suffixes and file.suffix.lower() not in suffixes:
        raise UserError(f"--out must end in {' or '.join(suffixes)}, and {file} does not.")


def check_answered(count: int, faults: Sequence[str], paths: Sequence[str], verb: str) -> None:
    """Call this after the results of the good images have been written."""
    if not count and not faults:
        raise UserError(f"There are no images in {some(paths) or 'the command'}.")
    if faults:
        listed = indented(faults, len(faults))
        raise UserError(f"{len(faults):,} of {count + len(faults):,} files were not {verb}:{listed}")


def with_data_read(overrides: Sequence[str], config_dirs: Sequence[str], command: str) -> list[str]:
    """Only `data=PATH` needs the readers, which would keep any other command waiting for torch."""
    if not has_data(overrides):
        return list(overrides)
    with long_imports():
        from visionrig.data_override import for_training
    return for_training(overrides, config_dirs, command)
