"""Photos that are decoded once and then kept in the cache."""

from pathlib import Path

import numpy as np
from PIL import Image

from visionrig.data.stores import cache
from visionrig.data.stores.decode import with_channels
from visionrig.data.stores.images import Images
from visionrig.system.threads import in_threads


def open_at(images: Images, row: int, size: np.ndarray) -> Image.Image:
    """An image as the cache keeps it."""
    height, width = size.tolist()
    image = with_channels(images.open(row, images.sizes[row, 0] / height / 2), images.channels)
    return image.resize((width, height), Image.Resampling.BICUBIC)


def decoded_pixels(identity: object, state: str, images: Images, sizes: np.ndarray) -> np.ndarray:
    """The bytes of all images at the given sizes, one after another."""

    def pixels(row: int) -> bytes:
        return open_at(images, row, sizes[row]).tobytes()

    def build(folder: Path) -> None:
        header = {
            "descr": "|u1",
            "fortran_order": False,
            "shape": (int(sizes.prod(1).sum()) * images.channels,),
        }
        (path := folder / "pixels.npy").touch()
        with path.open("rb+") as file:
            np.lib.format.write_array_header_1_0(file, header)
            starts = file.tell() + np.append(0, np.cumsum(sizes.prod(1) * images.channels))
            done = max(0, int(np.searchsorted(starts, path.stat().st_size, "right")) - 1)
            file.seek(int(starts[done]))
            file.writelines(in_threads("Decoding images", pixels, len(sizes), done))

    return cache.load(cache.cached(identity, state, build, resumes=True) / "pixels.npy")
