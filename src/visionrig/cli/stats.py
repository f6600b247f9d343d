"""`visionrig stats`: what is in a set, in numbers."""

from argparse import ArgumentParser
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from typing import TYPE_CHECKING

import numpy as np

from visionrig.cli.arguments import add_config_dir, add_overrides, parse_and_import_torch, with_data_read
from visionrig.config.overrides import with_fitting_task
from visionrig.config.paths import with_absolute_paths
from visionrig.config.request import compose
from visionrig.config.schema import Config
from visionrig.errors import indented, some

if TYPE_CHECKING:
    from visionrig.data.imageset import ImageSet


def main(parser: ArgumentParser, argv: Sequence[str]) -> None:
    add_overrides(parser, "data=photos")
    add_config_dir(parser)
    args = parse_and_import_torch(parser, argv)
    overrides = with_data_read(args.overrides, args.config_dir, parser.prog)
    with_fitting_task(
        lambda fitting: _print_statistics(compose(fitting, args.config_dir)[0].config), overrides
    )


def _print_statistics(config: Config) -> None:
    from visionrig.build.dataset import read_split
    from visionrig.checks.settings import validate
    from visionrig.data.statistics import measure

    validate(config)
    config = with_absolute_paths(config)
    # Bad files are to be listed, not to end the listing.
    if "skip_unreadable" in config.dataset.reader.arguments:
        reader = config.dataset.reader.with_arguments(skip_unreadable=True)
        config = config.updated(dataset=replace(config.dataset, reader=reader))
    data = read_split(config)
    if data.kind.has_classes:
        _print_counts(data)
    else:
        _print_numbers(data)
    _print_sizes(data)
    mean, std = measure(data, data.images.channels if config.channels == "auto" else config.channels)
    for name, values in (("mean", mean), ("std", std)):
        print(f"{name}: {' '.join(f'{value:.4f}' for value in values)} (of the training images)")
    print(f"unreadable files: {len(data.skipped):,}{' (listed above)' if data.skipped else ''}")
    _print_copies(data)


def _print_copies(data: "ImageSet") -> None:
    from visionrig.data.copies.finding import find_copies
    from visionrig.data.copies.links import links_to

    names = (map(data.name, pair) for pair in links_to(find_copies(data).originals).tolist())
    copies = list(dict.fromkeys(f"{copy} = {original}" for original, copy in names if copy != original))
    print(f"copies and frames of other images: {len(copies):,}{indented(copies) if copies else ''}")
    if data.left_out:
        reasons = (f"{name} {why}" for name, why in data.left_out.items())
        print(f"left out of training: {len(data.left_out):,}{indented(reasons)}")


def _print_counts(data: "ImageSet") -> None:
    from visionrig.data.targets.boxes import ObjectKind

    shown = {part: data.kind.classes_in(data, data.rows(part)) for part in data.counts}
    counts = {part: np.bincount(labels, minlength=len(data.classes)) for part, labels in shown.items()}
    rows = [
        ("images with" if isinstance(data.kind, ObjectKind) else "class", *counts),
        *zip(data.classes, *counts.values(), strict=True),
        ("total", *data.counts.values()),
    ]
    if isinstance(data.kind, ObjectKind):
        objects = [sum(len(data.targets[row].boxes) for row in data.rows(part)) for part in counts]
        rows.append(("objects", *objects))
    width = max(len(row[0]) for row in rows)
    for name, *cells in rows:
        print(f"{name:<{width}}" + "".join(f"{cell:>9}" for cell in cells))


def _print_numbers(data: "ImageSet") -> None:
    print("images: " + ", ".join(f"{count:,} {part}" for part, count in data.counts.items()))
    for name, values in zip(data.classes, data.targets[data.rows("train")].T, strict=True):
        print(
            f"{name}: from {values.min():g} to {values.max():g}, mean {values.mean():g}, std {values.std():g}"
        )


def _print_sizes(data: "ImageSet") -> None:
    rows = np.concatenate(list(data.parts.values()))
    sizes = data.images.sizes[rows]
    commonest = Counter(map(tuple, sizes.tolist())).most_common()
    print(f"sizes (height × width): {some((f'{h} × {w} ({count:,})' for (h, w), count in commonest), 3)}")
    if len(commonest) > 1:
        for name, sides in zip(("heights", "widths"), sizes.T, strict=True):
            print(f"  {name} from {sides.min()} to {sides.max()}, median {np.median(sides):.0f}")
        smallest, largest = (data.name(rows[pick(sizes.prod(1))]) for pick in (np.argmin, np.argmax))
        print(f"  the smallest is {smallest}, and the largest {largest}")
    print(f"channels: {data.images.channels}")
