"""`preview` and `audit`, which look at a config's data without training on it."""

import shlex
from argparse import ArgumentParser
from collections.abc import Sequence
from itertools import count
from pathlib import Path

from visionrig.cli.arguments import (
    add_config_dir,
    add_out,
    add_overrides,
    check_out,
    parse_and_import_torch,
    with_data_read,
)
from visionrig.config.overrides import override_values, with_fitting_task
from visionrig.config.request import compose
from visionrig.errors import UserError, shell_word, some
from visionrig.system.console import log, say

_UNUSED_BY_AUDIT = ("split", "optimizer", "schedule", "loss", "metrics", "callbacks", "logger", "sets")


def preview(parser: ArgumentParser, argv: Sequence[str]) -> None:
    add_overrides(parser, "dataset=cifar100 aug=pad_crop")
    add_config_dir(parser)
    add_out(parser, "FILE.png", default="preview.png")
    args = parse_and_import_torch(parser, argv)

    from visionrig.build.setup import resolve
    from visionrig.pictures import FORMATS, save_picture
    from visionrig.viz.preview import preview

    check_out(args.out, *FORMATS)
    overrides = with_data_read(args.overrides, args.config_dir, parser.prog)
    setup = with_fitting_task(lambda fitting: resolve(compose(fitting, args.config_dir)[0]), overrides)
    save_picture(preview(setup.feed), args.out)
    print(f"Preview: {args.out.absolute()}")


def audit(parser: ArgumentParser, argv: Sequence[str]) -> None:
    add_overrides(parser, "data=photos")
    add_config_dir(parser)
    naming = "the page gets the same name, with .html; default: audit.csv, or audit_2.csv if that is taken"
    add_out(parser, "FILE.csv", naming)
    args = parse_and_import_torch(parser, argv)

    from visionrig.audit import findings, writing
    from visionrig.first_recipe import allows_vit

    out = args.out or _find_unused_name()
    check_out(out, ".csv")
    page = out.with_suffix(".html")
    if out.exists() and not out.read_bytes().startswith(",".join(writing.HEADER).encode()):
        raise UserError(f"--out: {out} exists, and is not as an audit wrote it. Choose another name.")
    if page.exists() and not out.exists():
        raise UserError(f"--out: the audit's page would replace {page}. Choose another name.")

    overrides = with_data_read(args.overrides, args.config_dir, parser.prog)
    given = override_values(args.overrides)
    model = "vit_classifier" if allows_vit("vit_classifier", given) else "timm"
    defaults = [] if {"model", "experiment", "init_from"} & given.keys() else [f"model={model}"]
    request, _ = compose([*defaults, *overrides], args.config_dir)
    if idle := [key for key in given if key.partition(".")[0] in _UNUSED_BY_AUDIT]:
        log.warning(f"An audit takes the set as it is and trains nothing, so it has no use for {some(idle)}.")

    found = findings.audit(request)
    writing.write_table(found, out)
    writing.write_pictures(found, page, shlex.join(args.overrides))
    say(f"{writing.summary(found)}\nTable: {out.absolute()}\nPage: {page.absolute()}")
    say(
        "Look at the page, and correct the table's last column. "
        f"To train without the images that it marks, add {shell_word(f'dataset.exclude={out}')}"
    )


def _find_unused_name() -> Path:
    """An earlier table may have been corrected by hand."""
    files = (Path(f"audit_{number}.csv" if number > 1 else "audit.csv") for number in count(1))
    return next(file for file in files if not file.exists() and not file.with_suffix(".html").exists())
