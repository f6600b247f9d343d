from argparse import ArgumentParser
from collections import Counter
from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np

from visionrig.cli.arguments import add_config_dir, add_overrides
from visionrig.config.compose import compose
from visionrig.errors import indented, some

if TYPE_CHECKING:
    from visionrig.data.imageset import ImageSet


def main(parser: ArgumentParser, argv: Sequence[str]) -> None:
    add_overrides(parser, "dataset=folder dataset.root=photos")
    add_config_dir(parser)
    args = parser.parse_intermixed_args(argv)
    config = compose(args.overrides, args.config_dir)[0].config

    from visionrig.assembly.dataset import anchor_paths, read_split
    from visionrig.assembly.validation import validate
    from visionrig.data.statistics import measure
    from visionrig.data.survey import leaks

    validate(config)
    anchor_paths(config)
    if "skip_unreadable" in config["dataset"]:
        config["dataset"]["skip_unreadable"] = True  # they are to be listed, not to end the listing
    data = read_split(config)
    _print_counts(data)
    _print_sizes(data)
    mean, std = measure(data, data.images.channels if config["channels"] == "auto" else config["channels"])
    for name, values in (("mean", mean), ("std", std)):
        print(f"{name}: {' '.join(f'{value:.4f}' for value in values)} (of the training images)")
    print(f"unreadable files: {len(data.skipped):,}" + " (listed above)" * bool(data.skipped))
    for part, pairs in leaks(data).items():
        twins = (f"{data.name(row)} = {data.name(twin)}" for row, twin in pairs)
        print(
            f"duplicates: {len(pairs):,} {part} images are also training images"
            + indented(twins) * bool(pairs)
        )


def _print_counts(data: "ImageSet") -> None:
    from visionrig.data.survey import images_by_class

    counts = {part: images_by_class(data, data.rows(part)) for part in data.counts}
    rows = [
        ("class", *counts),
        *zip(data.classes, *counts.values(), strict=True),
        ("total", *data.counts.values()),
    ]
    width = max(len(row[0]) for row in rows)
    for name, *cells in rows:
        print(f"{name:<{width}}" + "".join(f"{cell:>9}" for cell in cells))


def _print_sizes(data: "ImageSet") -> None:
    sizes = data.images.sizes[np.concatenate(list(data.parts.values()))]
    commonest = Counter(map(tuple, sizes.tolist())).most_common()
    print(f"sizes (height × width): {some((f'{h} × {w} ({count:,})' for (h, w), count in commonest), 3)}")
    if len(commonest) > 1:
        for name, sides in zip(("heights", "widths"), sizes.T, strict=True):
            print(f"  {name} from {sides.min()} to {sides.max()}, median {np.median(sides):.0f}")
    print(f"channels: {data.images.channels}")
