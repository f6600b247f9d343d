"""Fetching a set from its publisher: once, whole and checked, however many jobs ask at the same time."""

import hashlib
import tempfile
import urllib.request
from collections.abc import Sequence
from dataclasses import dataclass
from http.client import HTTPException
from pathlib import Path

from filelock import FileLock

from visionrig.data.stores.archives import DAMAGE, extract
from visionrig.errors import UserError
from visionrig.system.console import log, progress_bar
from visionrig.system.storage import rename, replacing

_TIMEOUT_SECONDS = 30


@dataclass(frozen=True)
class Remote:
    urls: Sequence[str]  # mirrors, tried in order
    md5: str

    @property
    def name(self) -> str:
        return self.urls[0].rpartition("/")[2]


def fetch(remote: Remote, folder: Path, allowed: bool) -> Path:
    """The file in `folder`, downloaded if it is missing. One that is already there is taken as it is."""
    path = folder / remote.name
    if path.exists():
        return path
    way_out = f"Get {remote.urls[0]} and put it in {folder}, or point data_dir at a copy."
    if not allowed:
        raise UserError(f"{path} is missing, and dataset.download is false. {way_out}")
    faults = []
    for url in remote.urls:
        try:
            folder.mkdir(parents=True, exist_ok=True)
            with FileLock(folder / f".{remote.name}.lock"):
                if not path.exists():
                    _download(url, path, remote.md5)
            return path
        except (OSError, HTTPException) as error:
            faults.append(str(getattr(error, "reason", error)))
    raise UserError(f"Could not download {remote.name} ({'; '.join(dict.fromkeys(faults))}). {way_out}")


def _download(url: str, path: Path, md5: str) -> None:
    log.info(f"Downloading {url} to {path.parent}")
    for stale in path.parent.glob(f".{path.name}.*.partial"):
        stale.unlink()
    digest = hashlib.md5(usedforsecurity=False)
    request = urllib.request.Request(url, headers={"User-Agent": "visionrig"})
    with urllib.request.urlopen(request, timeout=_TIMEOUT_SECONDS) as response, replacing(path) as file:
        total = response.length
        with progress_bar(path.name, total) as advance:
            while block := response.read(1 << 16):
                file.write(block)
                digest.update(block)
                advance(len(block), f"{file.tell() / 1e6:.0f} MB")
        if total and file.tell() < total:
            raise OSError(f"it was cut off after {file.tell():,} of {total:,} bytes")
        if digest.hexdigest() != md5:
            raise OSError(f"its MD5 checksum is {digest.hexdigest()}, not {md5}")


def fetch_folder(remote: Remote, root: Path, folder: str, probe: str, allowed: bool) -> Path:
    """The folder that holds the file `probe`: `root` itself, or `folder` out of the tar archive."""
    target = root / folder
    if (root / probe).exists():
        return root
    if not target.exists():
        archive = fetch(remote, root, allowed)
        with FileLock(root / f".{remote.name}.lock"), tempfile.TemporaryDirectory(dir=root) as scratch:
            if not target.exists():
                try:
                    extract(archive, Path(scratch))
                    rename(Path(scratch) / folder, target)
                except (*DAMAGE, OSError) as error:
                    raise UserError(
                        f"Cannot unpack {folder} from {archive} ({error}). Delete it to download it again."
                    ) from None
    return target
