from argparse import ArgumentParser
from collections.abc import Sequence
from pathlib import Path

from visionrig.cli.arguments import add_config_dir, add_overrides, check_out, with_data_read
from visionrig.config.request import compose
from visionrig.system.console import log


def main(parser: ArgumentParser, argv: Sequence[str]) -> None:
    add_overrides(parser, "dataset=cifar100 aug=pad_crop")
    add_config_dir(parser)
    parser.add_argument(
        "--out", type=Path, default="preview.png", metavar="FILE.png", help="default: %(default)s"
    )
    args = parser.parse_intermixed_args(argv)
    check_out(args.out)
    if args.out.suffix.lower() != ".png":
        log.warning(f"A preview is always a PNG, although {args.out} has another ending.")
    request, _ = compose(
        with_data_read(args.overrides, args.config_dir, "visionrig preview"), args.config_dir
    )

    from visionrig.build.setup import resolve
    from visionrig.pictures import save_png
    from visionrig.viz.preview import preview

    save_png(preview(resolve(request).feed), args.out)
    print(f"Preview: {args.out.absolute()}")
