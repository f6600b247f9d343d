"""What a result depends on beside its config: versions, code, hardware and data."""

import hashlib
import platform
import subprocess
from collections.abc import Iterable, Sequence
from contextlib import suppress
from functools import cache
from importlib import metadata
from pathlib import Path

import torch

import visionrig
from visionrig.own_code.finding import installed_packages
from visionrig.own_code.snapshot import Snapshot, module_of
from visionrig.runs.records import Environment, GitState

_PACKAGES = ("visionrig", "torch", "torchvision", "timm", "numpy", "pillow", "hydra-core")
_distributions = cache(metadata.packages_distributions)


def environment(
    device: str, threads: int, ranks: int, targets: Sequence[str], code: Snapshot, data: str
) -> Environment:
    """`data` is the set's fingerprint."""
    own = {module_of(file): _digest([source.text]) for file, source in code.files.items()}
    others = installed_packages(targets, code) - set(_PACKAGES)
    distributions = {found for name in others for found in _distributions().get(name, ())}
    return Environment(
        versions=_versions((*_PACKAGES, *sorted(distributions))),
        code={"visionrig": _own_code(), **own},
        device=_device_name(device),
        threads=threads,
        ranks=ranks,
        data=data,
    )


def git_state() -> GitState | None:
    """That of the repository that the command ran in. The changes themselves may hold secrets."""

    def git(*arguments: str) -> str:
        done = subprocess.run(["git", *arguments], capture_output=True, check=True, timeout=10)
        return done.stdout.decode(errors="replace")

    try:
        commit = git("rev-parse", "HEAD").strip()
        names = git("diff", "--name-only", "-z", "HEAD").split("\0")
        return GitState(commit=commit, changed=list(filter(None, names)))
    except (OSError, subprocess.SubprocessError):
        return None


@cache
def _versions(packages: tuple[str, ...]) -> dict[str, str]:
    versions = {"python": platform.python_version()}
    for name in packages:
        with suppress(metadata.PackageNotFoundError):
            versions[name] = metadata.version(name)
    return versions


@cache
def _own_code() -> str:
    return _digest(file.read_bytes() for file in sorted(Path(visionrig.__file__).parent.rglob("*.py")))


def _digest(files: Iterable[bytes]) -> str:
    return hashlib.sha256(b"".join(files)).hexdigest()[:16]


def _device_name(device: str) -> str:
    if device.startswith("cuda"):
        return f"{torch.cuda.get_device_name(device)}, CUDA {torch.version.cuda}"
    name = platform.processor() or platform.machine()
    with suppress(OSError), Path("/proc/cpuinfo").open() as lines:
        name = next((line.partition(":")[2].strip() for line in lines if line.startswith("model name")), name)
    return f"{device}: {name}, {torch.backends.cpu.get_cpu_capability()}"
