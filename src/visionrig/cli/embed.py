from argparse import ArgumentParser
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from visionrig.cli.arguments import add_images, add_run, check_answered, check_out
from visionrig.system.console import progress_bar
from visionrig.system.storage import replacing


def main(parser: ArgumentParser, argv: Sequence[str]) -> None:
    add_run(parser)
    add_images(parser)
    parser.add_argument(
        "--out", type=Path, default="embeddings.npz", metavar="FILE.npz", help="default: %(default)s"
    )
    args = parser.parse_intermixed_args(argv)
    check_out(args.out, ".npz")

    from visionrig.inference.predictor import Predictor, each_image

    predictor, files = Predictor.of(args.run, args.device, args.trust_code), list(each_image(args.paths))
    paths, embeddings, faults = [], [], []
    with progress_bar("Embedding", len(files)) as advance:
        for path, image, result in predictor.each(files, predictor.features):
            if image is None:
                faults.append(f"{path}: {result}")
            else:
                paths.append(path)
                embeddings.append(result)
            advance(1)
    if paths:
        with replacing(args.out) as file:
            np.savez(file, paths=np.array(paths), embeddings=np.stack(embeddings))
        print(
            f"Embeddings of {len(paths):,} images, {len(embeddings[0]):,} numbers each: {args.out.absolute()}"
        )
    check_answered(len(paths), faults, args.paths, "embedded")
