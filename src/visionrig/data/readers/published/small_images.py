"""MNIST, CIFAR, SVHN, USPS and STL-10: a few files each, which are parsed once into one array."""

import bz2
import gzip
import math
import pickle
import struct
from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, Literal

import numpy as np
from torchvision import datasets

from visionrig.data.files import parsing
from visionrig.data.imageset import ImageSet, from_arrays
from visionrig.data.readers.published.download import Remote, fetch, fetch_folder
from visionrig.data.stores.cache import cached_set
from visionrig.data.targets.labels import UNLABELLED

Arrays = tuple[np.ndarray, np.ndarray]  # uint8 [N, H, W, C] images, and [N] labels

PACKAGED = Path(__file__).parents[2] / "fashion_mini"
_DIGITS = tuple("0123456789")


def mnist(root: str, download: bool = True) -> ImageSet:
    return replace(_read_mnist(datasets.MNIST, _DIGITS, Path(root), download), mirror_safe=False)


def fashion_mnist(root: str, download: bool = True) -> ImageSet:
    return _read_mnist(datasets.FashionMNIST, datasets.FashionMNIST.classes, Path(root), download)


def fashion_mini() -> ImageSet:
    return fashion_mnist(str(PACKAGED), download=False)


def cifar10(root: str, download: bool = True) -> ImageSet:
    return _read_cifar(datasets.CIFAR10, Path(root), download, prefix="")


def cifar100(root: str, download: bool = True, labels: Literal["fine", "coarse"] = "fine") -> ImageSet:
    return _read_cifar(datasets.CIFAR100, Path(root), download, prefix=f"{labels}_")


def svhn(root: str, download: bool = True) -> ImageSet:
    return _read_digits(datasets.SVHN, _read_svhn_part, Path(root), download)


def usps(root: str, download: bool = True) -> ImageSet:
    return _read_digits(datasets.USPS, _read_usps_part, Path(root), download)


def stl10(root: str, download: bool = True, unlabelled: bool = False) -> ImageSet:
    published = datasets.STL10
    remote = Remote([published.url], published.tgz_md5)
    folder = fetch_folder(remote, Path(root), published.base_folder, "train_X.bin", download)
    names = [published.class_names_file, "train_X.bin", "train_y.bin", "test_X.bin", "test_y.bin"]
    if unlabelled:
        names.append("unlabeled_X.bin")

    def load(name: str, *shape: int) -> np.ndarray:
        with parsing(folder / name, "STL-10's binary file"):
            return np.memmap(folder / name, np.uint8, "r").reshape(-1, *shape)

    def load_images(part: str) -> np.ndarray:
        return load(f"{part}_X.bin", 3, 96, 96).transpose(0, 3, 2, 1)  # They are stored column by column.

    def read() -> ImageSet:
        parts = {
            part: (load_images(part), load(f"{part}_y.bin").astype(int) - 1) for part in ("train", "test")
        }
        if unlabelled:
            images = load_images("unlabeled")
            parts["unlabelled"] = images, np.full(len(images), UNLABELLED)
        return from_arrays(parts, load(names[0]).tobytes().decode(errors="replace").split(), folder)

    return cached_set("STL10", [folder / name for name in names], read)


def _read_mnist(
    published: type[datasets.MNIST], classes: Sequence[str], root: Path, download: bool
) -> ImageSet:
    home = root / published.__name__ / "raw"

    def locate(name: str, md5: str) -> Path:
        # Some unpackers leave train-images-idx3-ubyte as train-images.idx3-ubyte.
        spellings = name.removesuffix(".gz"), name, name.removesuffix(".gz").replace("-idx", ".idx")
        places = (folder / spelling for folder in (home, root / "raw", root) for spelling in spellings)
        remote = Remote([mirror + name for mirror in published.mirrors], md5)
        return next(filter(Path.is_file, places), None) or fetch(remote, home, download)

    files = [locate(name, md5) for name, md5 in published.resources]

    def read() -> ImageSet:
        pairs = {"train": files[:2], "test": files[2:]}
        parts = {part: (read_idx(x, 3)[..., None], read_idx(y, 1)) for part, (x, y) in pairs.items()}
        return from_arrays(parts, classes, files[0].parent)

    return cached_set(published.__name__, files, read)


def read_idx(path: Path, dimensions: int) -> np.ndarray:
    with parsing(path, "an IDX file"), path.open("rb") as raw:
        file = gzip.GzipFile(fileobj=raw) if raw.peek(2).startswith(b"\x1f\x8b") else raw
        if file.read(4) != bytes([0, 0, 8, dimensions]):
            raise ValueError(f"its header is not that of {dimensions}-dimensional bytes")
        shape = struct.unpack(f">{dimensions}I", file.read(4 * dimensions))
        promised = math.prod(shape)
        data = bytearray()
        # It is read in blocks, so that memory follows what the file holds and not what its header claims.
        while len(data) <= promised and (block := file.read(1 << 22)):
            data += block
        if len(data) != promised:
            held = f"{len(data):,}" if len(data) < promised else "more"
            raise ValueError(f"its header promises {promised:,} bytes, and it holds {held}")
        return np.frombuffer(data, np.uint8).reshape(shape)


def _read_digits(published: Any, read_part: Callable[[Path], Arrays], root: Path, download: bool) -> ImageSet:
    sources = {part: published.split_list[part] for part in ("train", "test")}
    files = {part: fetch(Remote([url], md5), root, download) for part, (url, _, md5) in sources.items()}

    def read() -> ImageSet:
        return from_arrays({part: read_part(path) for part, path in files.items()}, _DIGITS, root)

    return replace(cached_set(published.__name__, list(files.values()), read), mirror_safe=False)


def _read_svhn_part(path: Path) -> Arrays:
    from scipy.io import loadmat

    with parsing(path, "SVHN's MATLAB file"):
        content = loadmat(path)
        if content["X"].dtype != np.uint8 or content["X"].shape[2] != 3:
            raise ValueError("its images are not RGB bytes")
        labels = content["y"].reshape(-1).astype(np.int64)
        return content["X"].transpose(3, 0, 1, 2), np.where(labels == 10, 0, labels)


def _read_usps_part(path: Path) -> Arrays:
    """LIBSVM text: a label from 1 to 10, then `position:value` pairs from -1 to 1, with zeros left out."""
    with parsing(path, "USPS in LIBSVM's format"):
        lines = [line.split() for line in bz2.decompress(path.read_bytes()).decode().splitlines() if line]
        values = np.zeros((len(lines), 256), np.float32)
        for row, (_, *pairs) in zip(values, lines, strict=True):
            for position, value in (pair.split(":") for pair in pairs):
                row[int(position) - 1] = float(value)
        images = ((values + 1) / 2 * 255).astype(np.uint8).reshape(-1, 16, 16, 1)
        return images, np.array([int(line[0]) - 1 for line in lines])


def _read_cifar(published: type[datasets.CIFAR10], root: Path, download: bool, prefix: str) -> ImageSet:
    remote = Remote([published.url], published.tgz_md5)
    folder = fetch_folder(remote, root, published.base_folder, published.meta["filename"], download)
    meta = folder / published.meta["filename"]
    lists = {"train": published.train_list, "test": published.test_list}
    files = {part: [folder / name for name, _ in listed] for part, listed in lists.items()}

    def read() -> ImageSet:
        with parsing(meta, "CIFAR's list of classes"):
            classes = [_text(name) for name in _unpickle(meta)[f"{prefix}label_names"]]
        parts = {}
        for part, paths in files.items():
            images, labels = zip(*(_read_cifar_batch(path, f"{prefix}labels") for path in paths), strict=True)
            parts[part] = np.concatenate(images), np.concatenate(labels)
        return from_arrays(parts, classes, folder)

    return cached_set(f"{prefix}labels", [meta, *files["train"], *files["test"]], read)


def _read_cifar_batch(path: Path, key: str) -> Arrays:
    with parsing(path, "a CIFAR batch"):
        batch = _unpickle(path)
        rows = batch["data"].array()
        labels = batch[key].array() if isinstance(batch[key], _Array) else np.array(batch[key], np.int64)
        if rows.dtype != np.uint8 or rows.shape[1:] != (3072,) or labels.shape != rows.shape[:1]:
            raise ValueError(f"it holds {rows.dtype} {rows.shape} pixels and {len(labels)} labels")
        return rows.reshape(-1, 3, 32, 32).transpose(0, 2, 3, 1), labels


def _unpickle(path: Path) -> dict[str, Any]:
    """CIFAR's files are pickles. They are read without the power to run code."""
    with path.open("rb") as file:
        return {_text(key): value for key, value in _PlainUnpickler(file, encoding="bytes").load().items()}


def _text(value: bytes | str) -> str:
    return value.decode() if isinstance(value, bytes) else str(value)


class _DType:
    """Stands in for numpy's dtype, whose own unpickling can be made to read memory as objects."""

    def __init__(self, code: bytes | str, *flags: object) -> None:
        self.dtype = np.dtype(_text(code))
        if self.dtype.kind not in "iuf":
            raise ValueError(f"it holds an array of {self.dtype}, not of numbers")

    def __setstate__(self, state: tuple) -> None:
        self.dtype = self.dtype.newbyteorder(">" if _text(state[1]) == ">" else "<")


class _Array:
    """Stands in for an ndarray: it only notes the bytes and the shape."""

    def __init__(self, *arguments: Any) -> None:
        self.state = arguments  # (bytes, dtype, shape, order) under pickle protocol 5

    def __setstate__(self, state: tuple) -> None:
        _, shape, dtype, fortran, data = state
        self.state = data, dtype, shape, "F" if fortran else "C"

    def array(self) -> np.ndarray:
        data, dtype, shape, order = self.state[:4]
        return np.frombuffer(data, dtype.dtype).reshape(shape, order=order)


class _PlainUnpickler(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> Any:
        if module.partition(".")[0] == "numpy":
            if name in ("ndarray", "_reconstruct", "_frombuffer"):
                return _Array
            if name == "dtype":
                return _DType
            if name == "scalar":
                return lambda dtype, data: np.frombuffer(data, dtype.dtype).item()
        if (module, name) == ("_codecs", "encode"):  # Python 3 writes bytes this way under protocol 2.
            return lambda text, encoding: text.encode("latin1")
        raise ValueError(f"it asks for {module}.{name}, and only arrays, lists, strings and numbers are read")
