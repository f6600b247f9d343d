"""A run in brief: the closing lines of its log, and its row in TensorBoard."""

from typing import Any

from visionrig.console import log
from visionrig.runs.folder import RunFolder, override_key

_COLUMNS = ("seed", "image_size", "model.name", "optimizer.lr", "loader.batch_size", "trainer.epochs")


def summarize(folder: RunFolder) -> None:
    result = folder.result()
    log.info(
        f"Trained for {result['seconds']['train']:.0f} s. The weights of step {result['best_step']:,} score:"
    )
    for part in ("val", "test"):
        scores = {
            key.partition("/")[2]: value for key, value in result["metrics"].items() if key.startswith(part)
        }
        if scores:
            log.info(f"  {part:<5}" + "  ".join(f"{name} {value:.4f}" for name, value in scores.items()))
    log.info(f"Results: {folder.path}")


def board_row(folder: RunFolder) -> dict[str, str | float]:
    """The options chosen, the usual settings, and whatever was overridden."""
    provenance, config = folder.provenance(), folder.config()
    row = dict(provenance["choices"])
    for key in (*_COLUMNS, *map(override_key, provenance["overrides"])):
        value: Any = config
        for name in key.split("."):
            value = value.get(name) if isinstance(value, dict) else None
        if value is not None and not isinstance(value, dict):
            row[key] = value if isinstance(value, int | float) else str(value)
    return row
