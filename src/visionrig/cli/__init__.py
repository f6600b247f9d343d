"""The `visionrig` command. A subcommand imports what it needs only once its arguments have been read."""

import argparse
import io
import os
import signal
import sys
from collections.abc import Sequence
from importlib import metadata
from pkgutil import resolve_name

from visionrig.errors import Interrupted, UserError, suggest
from visionrig.system.processes import long_imports

# For each command, the function in this package that carries it out, and the line that describes it.
COMMANDS = {
    "train": ("train:main", "train one run, or with -m a sweep"),
    "list": ("options:list_options", "the options of each config group"),
    "preview": ("data:preview", "a picture of what the model will see"),
    "stats": (
        "stats:main",
        "counts, sizes, mean and std, bad files, and images that leak from training into scoring",
    ),
    "audit": ("data:audit", "find doubtful labels, near-duplicates and outliers"),
    "resume": ("stored:resume", "go on with an unfinished run"),
    "rerun": ("stored:rerun", "repeat a run from its folder, and say whether the weights match"),
    "eval": ("stored:evaluate", "score a run on its own data or on other data"),
    "predict": ("predict:main", "label image files with a run's model"),
    "explain": ("stored:explain", "draw where in each image a run's model found its answer"),
    "embed": ("stored:embed", "write the features that a run's model has before its head"),
    "export": ("stored:export", "write a run's model as ONNX or as a torch.export program"),
    "report": ("results:report", "tables and plots over run folders"),
    "runs": ("results:list_runs", "list and filter runs, with the settings in which they differ"),
    "diff": ("results:diff", "what differs between two runs: config, code, data, versions and metrics"),
    "completion": (
        "options:complete",
        'tab completion for bash; switch it on with: eval "$(visionrig completion)"',
    ),
}


def main(argv: Sequence[str] | None = None) -> None:
    command, *arguments = (sys.argv[1:] if argv is None else argv) or ["--help"]
    if isinstance(sys.stdout, io.TextIOWrapper):  # A Windows code page lacks most letters.
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        if command in ("-h", "--help"):
            print("usage: visionrig COMMAND [--help] …\n")
            print("\n".join(f"  {name:<12}{description}" for name, (_, description) in COMMANDS.items()))
        elif command == "--version":
            print(f"visionrig {metadata.version('visionrig')}")
        elif command in COMMANDS:
            function, description = COMMANDS[command]
            with long_imports():
                carry_out = resolve_name(f"visionrig.cli.{function}")
            carry_out(argparse.ArgumentParser(f"visionrig {command}", description=description), arguments)
        else:
            raise UserError(f"There is no command '{command}'. {suggest(command, COMMANDS)}")
    except BrokenPipeError:  # A reader such as `head` has closed the pipe.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        sys.exit(1)
    except UserError as error:
        sys.exit(f"error: {error}")
    except OSError as error:
        if not error.strerror:
            raise
        sys.exit(f"error: {error.strerror}" + (f": {error.filename}" if error.filename else ""))
    except KeyboardInterrupt as interruption:
        sys.exit(128 + (interruption.signal if isinstance(interruption, Interrupted) else signal.SIGINT))
