"""Cut the packaged sample out of Fashion-MNIST, as Debian's `dataset-fashion-mnist` installs it."""

import argparse
import gzip
import struct
from pathlib import Path

import numpy as np

from visionrig.data.readers.published.small_images import PACKAGED, read_idx


def write_idx(path: Path, array: np.ndarray) -> None:
    header = struct.pack(f">HBB{array.ndim}I", 0, 8, array.ndim, *array.shape)
    path.write_bytes(gzip.compress(header + array.tobytes(), mtime=0))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("source", type=Path, nargs="?", default="/usr/share/datasets/fashion-mnist")
    source = parser.parse_args().source
    for prefix, per_class in (("train", 600), ("t10k", 100)):
        names = f"{prefix}-images-idx3-ubyte.gz", f"{prefix}-labels-idx1-ubyte.gz"
        labels = read_idx(source / names[1], dimensions=1)
        rows = np.sort(np.concatenate([np.flatnonzero(labels == label)[:per_class] for label in range(10)]))
        write_idx(PACKAGED / names[0], read_idx(source / names[0], dimensions=3)[rows])
        write_idx(PACKAGED / names[1], labels[rows])


if __name__ == "__main__":
    main()
