"""How the time before the first step grows with the rows of a table, and with the number of shards.

The images are synthetic and tiny. A first start is timed in two pieces, because checking every image takes
as long as decoding it, whatever the reader.
"""

import argparse
import os
import sys
import tempfile
import time
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))

import numpy as np
import samples
from measuring import heading, note, record

from visionrig.build.setup import resolve
from visionrig.config.request import compose
from visionrig.data.stores import cache
from visionrig.system.console import console_log

SHARD = 1000  # images


def write_table(root: Path, rows: int) -> None:
    """Ids without a folder or a suffix, which is the slowest kind of table to match with its files."""
    (root / "train").mkdir(parents=True)
    rng = np.random.default_rng(0)
    for row in range(rows):
        (root / f"train/{row:07}.ppm").write_bytes(b"P6 4 4 255 " + rng.bytes(48))
    lines = (f"{row:07},class {row % 100},site {row % 977}\n" for row in range(rows))
    (root / "train.csv").write_text("id,label,site\n" + "".join(lines))


WRITERS = {
    "list": write_table,
    "webdataset": lambda root, rows: samples.write_webdataset(root, rows // SHARD, SHARD, size=4),
    "huggingface": lambda root, rows: samples.write_hub_set(root, rows // SHARD, SHARD, size=4, group=100),
}


def timed_start(dataset: str, root: Path) -> tuple[float, float]:
    """The seconds until the batches could be made: apart from decoding images, and for that."""
    request, decoding = compose([f"dataset={dataset}", f"dataset.root={root}"])[0], [0.0]
    in_threads = cache.in_threads

    def timing(*arguments):
        began = time.perf_counter()
        yield from in_threads(*arguments)
        decoding[0] += time.perf_counter() - began

    cache.in_threads = timing
    began = time.perf_counter()
    with console_log(muted=True):
        resolve(request)
    cache.in_threads = in_threads
    return time.perf_counter() - began - decoding[0], decoding[0]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("readers", nargs="*", default=list(WRITERS))
    parser.add_argument("--rows", type=int, default=1_000_000, help="of the larger table; shards get a tenth")
    args = parser.parse_args()
    heading("The time until batches can be made")
    for dataset in args.readers:
        most = args.rows if dataset == "list" else args.rows // 10
        for rows in (most // 10, most):
            with tempfile.TemporaryDirectory() as folder:
                os.environ["VISIONRIG_CACHE"] = f"{folder}/cache"
                WRITERS[dataset](root := Path(folder, "set"), rows)
                (first, check), (later, _) = timed_start(dataset, root), timed_start(dataset, root)
            text = f"{first + check:.0f} s at first, then {later:.1f} s"
            note(
                f"{dataset}, {rows:,} images", f"{text}; checking the images takes {check:.0f} s of the first"
            )
        record("large", f"starting on {rows:,} images with `dataset={dataset}`", "once", text)


if __name__ == "__main__":
    main()
