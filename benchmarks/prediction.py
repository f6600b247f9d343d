"""What the model of `data=PATH` costs at prediction time, beside a ResNet-18 that has learnt from it."""

import tempfile
from functools import partial
from pathlib import Path

from measuring import data_dir, heading, note, race, record, timed

import visionrig
from visionrig.inference.predictor import Predictor
from visionrig.system.console import console_log


def train(folder: Path, *overrides: str) -> Path:
    with console_log(muted=True):
        run = visionrig.run([*overrides, f"hydra.run.dir={folder}"])
    megabytes = (folder / "checkpoints/best.pt").stat().st_size / 1e6
    top1 = f"; test top-1 {run.metrics['test/top1']:.1%}" if "test/top1" in run.metrics else ""
    note(folder.name, f"{megabytes:.0f} MB{top1}")
    return folder


def race_predictions(work: str, runs: list[Path], images: Path) -> None:
    files = sorted(file for file in images.rglob("*") if file.is_file())[:48]

    def rate(predictor: Predictor) -> float:
        return len(files) / timed(lambda: predictor.predict(files))

    ours, small = race({run.name: partial(rate, visionrig.load(run)) for run in runs}, rounds=3).values()
    record("answers", work, "median of 3 rounds", f"{ours:.1f} images/s", f"{runs[1].name}: {small:.0f}")


def main() -> None:
    root = Path(data_dir())
    with tempfile.TemporaryDirectory() as name:
        heading("Predicting labels")
        scratch, data = Path(name, "labels"), f"data={root / 'rsscn7'}"
        default = train(scratch / "default", data)
        small = [data, "experiment=finetune", "image_size=160"]
        alone = train(scratch / "ResNet-18", *small)
        train(scratch / "its student", *small, "task=distillation", f"task.teacher={default}")
        race_predictions("rsscn7", [default, alone], root / "rsscn7/test")
        for folder, images, model in (("camvid", "test", "unet"), ("bccd", "JPEGImages", "fcos")):
            heading(f"Predicting on {folder}")
            brief = [f"data={root / folder}", "dataset.max_images=8", "trainer.max_steps=20"]
            runs = [train(Path(name, folder, "default"), *brief)]
            runs.append(train(Path(name, folder, model), *brief, f"model={model}"))
            race_predictions(folder, runs, root / folder / images)


if __name__ == "__main__":
    main()
