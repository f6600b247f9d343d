"""The ways in which a command ends early, and phrases that their messages share."""

import shlex
import subprocess
import sys
from collections.abc import Iterable
from difflib import get_close_matches
from importlib.util import find_spec


class UserError(Exception):
    """A fault in the input. Its message names the cause and the way out, and needs no traceback."""


class OtherTask(UserError):
    """A user's dataset has other targets than labels. A command that names no task goes on with this one."""

    def __init__(self, targets: str, task: str) -> None:
        super().__init__(targets, task)
        self.targets = targets
        self.task = task

    def __str__(self) -> str:
        return f"The dataset has {self.targets}, and the task learns from labels. Use task={self.task}."


class Diverged(UserError):
    """The loss or the weights stopped being finite."""


class FileChanged(UserError):
    """The run would otherwise learn from other data than it records."""

    def __str__(self) -> str:
        return (
            f"{self.args[0]} has been changed since the data was read. Put it back and resume, or start a "
            "new run on the data as it is now."
        )


class Interrupted(KeyboardInterrupt):
    """A signal asked the run to stop."""

    def __init__(self, signal: int) -> None:
        super().__init__(signal)
        self.signal = signal


PRUNED = 255  # This stands for the signal's number when a search stops a trial for good.


class UnreadableImage(Exception):
    """Its message is the reason, without the file's name."""


class JobFailed(Exception):
    """A job of a sweep has no score. Its folder already says why."""


def suggest(word: object, known: Iterable[str]) -> str:
    """A sentence that names the nearest of the `known` words, or else lists them."""
    known = list(known)
    if nearest := get_close_matches(str(word), known, n=1):
        return f"Did you mean '{nearest[0]}'?"
    return f"Choose from: {some(known, 30)}." if known else ""


def some(items: Iterable[object], most: int = 10, separator: str = ", ") -> str:
    """The first few items, and how many more there are."""
    words = [str(item) for item in items]
    if len(words) > most:
        words[most:] = [f"and {len(words) - most:,} more"]
    return separator.join(words)


def indented(items: Iterable[object], most: int = 20) -> str:
    """The first few items, each on a line of its own below the sentence that they follow."""
    return "\n  " + some(items, most, "\n  ")


def shell_word(text: object) -> str:
    """Quoted so that it can be pasted into this system's shell."""
    if sys.platform == "win32":
        return subprocess.list2cmdline([str(text)])
    return f'"{text}"' if "'" in str(text) and not set(str(text)) & set('"$`\\!') else shlex.quote(str(text))


def install_command(*extras: str) -> str:
    """It names this very Python, whose pip already has visionrig and so only adds the extras' packages."""
    return f'{shell_word(sys.executable)} -m pip install "visionrig[{",".join(extras)}]"'


def is_installed(module: str) -> bool:
    # A mere folder of that name, such as W&B's own output, would count as a package without an origin.
    return getattr(find_spec(module), "origin", None) is not None


def require_extra(module: str, extra: str, feature: str) -> None:
    if not is_installed(module):
        raise UserError(f"{feature} needs the '{extra}' extra. Install it with: {install_command(extra)}")


def is_out_of_memory(error: BaseException) -> bool:
    """torch has a class for it only on CUDA, and other words for it on each system."""
    words = "out of memory", "can't allocate memory", "not enough memory"
    from_torch = isinstance(error, RuntimeError) and any(word in str(error) for word in words)
    return from_torch or isinstance(error, MemoryError)
