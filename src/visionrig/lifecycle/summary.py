"""A finished run in brief."""

from dataclasses import dataclass
from pathlib import Path

from visionrig.runs.folder import RunFolder
from visionrig.runs.scores import figure, worth_showing
from visionrig.system.console import log

_FEW_IMAGES = 20


@dataclass(frozen=True)
class Result:
    dir: Path
    metrics: dict[str, float]


def summarize(folder: RunFolder) -> Result:
    """Also writes the closing lines of the log."""
    result = folder.result()
    trained = f"Trained for {result.seconds['train']:.0f} s. The weights of step {result.best_step:,}"
    log.info(f"{trained if result.steps else 'The weights as they are'} score:")
    shown = worth_showing(result.metrics, len(result.output_classes))
    for part in ("val", "test"):
        if scores := {key.partition("/")[2]: value for key, value in shown.items() if key.startswith(part)}:
            log.info(f"  {part:<5}" + "  ".join(f"{name} {figure(value)}" for name, value in scores.items()))
    for note in result.notes:
        log.info(f"       {note}")
    if 0 < (count := result.counts.get("val", 0)) < _FEW_IMAGES:
        log.info(f"       Validation has only {count} images, so its scores are rough, and may flatter.")
    if folder.predictions.exists():
        log.info(f"Page: {folder.page}")
    log.info(f"Results: {folder.path}")
    return Result(folder.path, result.metrics)
