"""What `predict` and `visionrig.load` make of a path: a run, a sweep or an exported file."""

from collections.abc import Sequence
from pathlib import Path

import torch

from visionrig.errors import UserError
from visionrig.inference.answering import Answering
from visionrig.inference.ensemble import open_runs
from visionrig.inference.exporting.running import ExportedPredictor
from visionrig.inference.predictor import Predictor
from visionrig.training.devices import choose_device


def open_model(
    paths: Sequence[str | Path], overrides: Sequence[str], device: str, trust_code: bool, calibrated: bool
) -> Answering:
    files = [Path(path).expanduser() for path in paths if Path(path).suffix.lower() == ".onnx"]
    if not any(map(Path.is_file, files)):
        runs = open_runs(paths, trust_code, calibrated)
        return Predictor(runs, torch.device(choose_device(device)), overrides)
    if len(paths) > 1 or overrides or not calibrated or device not in ("auto", "cpu"):
        raise UserError(
            "An exported file runs alone, on the CPU, and with the settings that it was exported with. "
            "Give any others to visionrig export."
        )
    return ExportedPredictor(files[0])
