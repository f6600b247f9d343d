"""Building another library's network: showing the download of its weights, and explaining a failure."""

import errno
import sys
from collections.abc import Iterator
from contextlib import contextmanager, redirect_stderr
from pathlib import Path, PurePosixPath

import torch

from visionrig.errors import UserError, is_out_of_memory
from visionrig.system.console import console, say

_WEIGHTS = ".safetensors", ".bin", ".pth", ".pt", ".npz"


@contextmanager
def building(name: str, fetches: bool, source: str | None = None) -> Iterator[None]:
    """`source` is the URL, or the Hub's repository, whose weights the library is about to load."""
    if source and not _is_cached(source):
        # The log would not do, as it is muted while a sweep checks its jobs.
        say(f"Downloading the pretrained weights of {name}")
    try:
        with _pausing_our_bars():
            yield
    except Exception as error:  # Hub clients raise their own kinds, and their HTTP library's.
        if isinstance(error, UserError) or is_out_of_memory(error):
            raise
        cause = str(error).strip().partition("\n")[0]
        if fetches and (advice := _advise(error)):
            raise UserError(f"Cannot fetch the pretrained weights of {name}: {cause}\n{advice}") from None
        if isinstance(error, TypeError | AssertionError):
            raise UserError(
                f"Cannot build {name} with these model.options and this image_size: {error}"
            ) from None
        raise UserError(f"Cannot build {name}: {type(error).__name__}: {cause}") from None


def _is_cached(source: str) -> bool:
    from huggingface_hub.constants import HF_HUB_CACHE

    if "://" in source:
        return Path(torch.hub.get_dir(), "checkpoints", PurePosixPath(source).name).exists()
    repository = source.partition("@")[0].replace("/", "--")
    files = Path(HF_HUB_CACHE, f"models--{repository}").glob("snapshots/*/*")
    return Path(source).is_dir() or any(file.suffix in _WEIGHTS for file in files)


@contextmanager
def _pausing_our_bars() -> Iterator[None]:
    """The libraries draw their bars on stderr. Under a bar of ours, each redrawing would be a new line."""
    console.quiet = True
    try:
        with redirect_stderr(getattr(sys.stderr, "rich_proxied_file", sys.stderr)):
            yield
    finally:
        console.quiet = False


def _advise(error: BaseException) -> str | None:
    """If the network or the disk has failed. The Hub's client may wrap any cause as one of the network."""
    from huggingface_hub import errors

    advice = None
    cause: BaseException | None = error
    while cause:
        if isinstance(cause, errors.GatedRepoError):
            return "They are gated. Accept their terms on their page of the Hub, and then set HF_TOKEN."
        if isinstance(cause, errors.RepositoryNotFoundError | errors.RevisionNotFoundError):
            return "The Hub has no such repository. Check its spelling or, if it is private, set HF_TOKEN."
        if status := getattr(getattr(cause, "response", None), "status_code", getattr(cause, "code", None)):
            return f"The server has answered with status {status}. Try again later, or choose other weights."
        if getattr(cause, "errno", None) in (errno.ENOSPC, errno.EACCES, errno.EROFS):
            return "Set HF_HOME and TORCH_HOME to a folder that can be written to, and that has room."
        if isinstance(cause, OSError):
            advice = "Connect to the network once, so that they are cached, or set model.pretrained=false."
        cause = cause.__cause__ or cause.__context__
    return advice
