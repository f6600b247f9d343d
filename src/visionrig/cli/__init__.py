"""The `visionrig` command. Each subcommand's module is imported only when it is the one asked for."""

import argparse
import io
import os
import signal
import sys
from collections.abc import Sequence
from importlib import import_module, metadata

from visionrig.errors import Interrupted, UserError, suggest
from visionrig.system.processes import long_imports

COMMANDS = {
    "train": "train one run, or with -m a sweep",
    "list": "the options of each config group",
    "preview": "a picture of what the model will see",
    "stats": "counts, sizes, mean and std, bad files, and images that leak from training into scoring",
    "audit": "find doubtful labels, near-duplicates and outliers",
    "resume": "go on with an unfinished run",
    "rerun": "repeat a run from its folder, and say whether the weights match",
    "eval": "score a run on its own data or on other data",
    "predict": "label image files with a run's model",
    "explain": "draw where in each image a run's model found its answer",
    "embed": "write the features that a run's model has before its head",
    "export": "write a run's model as ONNX or as a torch.export program",
    "report": "tables and plots over run folders",
    "runs": "list and filter runs, with the settings in which they differ",
    "diff": "what differs between two runs: config, code, data, versions and metrics",
    "completion": 'tab completion for bash; switch it on with: eval "$(visionrig completion)"',
}


def main(argv: Sequence[str] | None = None) -> None:
    command, *arguments = (sys.argv[1:] if argv is None else argv) or ["--help"]
    if isinstance(sys.stdout, io.TextIOWrapper):  # A Windows code page lacks most letters.
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        if command in ("-h", "--help"):
            print("usage: visionrig COMMAND [--help] …\n")
            print("\n".join(f"  {name:<12}{text}" for name, text in COMMANDS.items()))
        elif command == "--version":
            print(f"visionrig {metadata.version('visionrig')}")
        elif command in COMMANDS:
            parser = argparse.ArgumentParser(f"visionrig {command}", description=COMMANDS[command])
            with long_imports():
                module = import_module(f"visionrig.cli.{command}")
            module.main(parser, arguments)
        else:
            raise UserError(f"There is no command '{command}'. {suggest(command, COMMANDS)}")
    except BrokenPipeError:  # as under `| head`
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
