"""Kill a run with SIGKILL at random moments, 50 times, and compare it with one that was left in peace."""

import json
import random
import subprocess
import sys
import tempfile
import time
from pathlib import Path

KILLS = 50
CONFIG = [
    "aug=[pad_crop,mixup]",
    "model.widths=[8,16]",
    "model.dropout=0.2",
    "dataset.max_images=2000",
    "loader.batch_size=32",
    "trainer.epochs=60",
    "trainer.ema=0.99",
    "trainer.accumulate=2",
    "trainer.checkpoint_every=3",
    "trainer.threads=1",
]


def start(folder: Path) -> subprocess.Popen:
    command = [sys.executable, "-u", "-m", "visionrig", "train", *CONFIG, f"hydra.run.dir={folder}"]
    return subprocess.Popen(command, stdout=subprocess.PIPE, text=True)


def outcome(folder: Path) -> tuple:
    start(folder).communicate()
    result = json.loads((folder / "result.json").read_text())
    return (
        result["status"],
        result["weights_sha256"],
        result["metrics"],
        (folder / "metrics.jsonl").read_text(),
    )


def main() -> None:
    with tempfile.TemporaryDirectory() as scratch:
        straight, killed = Path(scratch, "straight"), Path(scratch, "killed")
        expected = outcome(straight)
        seconds = json.loads((straight / "result.json").read_text())["seconds"]["train"]
        rng, in_saves = random.Random(0), 0
        for _ in range(KILLS):
            with start(killed) as process:
                if not any(line.startswith("training:") for line in process.stdout or ()):
                    raise SystemExit("The run ended, or failed to resume, before all the kills.")
                time.sleep(rng.uniform(0, 1.6 * seconds / KILLS))
                process.kill()
            in_saves += any(killed.rglob("*.partial"))
        step = json.loads((killed / "result.json").read_text())["steps"]
        if outcome(killed) != expected or expected[0] != "completed":
            raise SystemExit("The killed run differs from the unbroken one.")
        print(f"{KILLS} kills, {in_saves} inside a write, up to step {step:,}: the same weights and metrics.")


if __name__ == "__main__":
    main()
