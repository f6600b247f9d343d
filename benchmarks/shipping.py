"""The default's confidences on test images, and its exported files beside `predict`."""

import argparse
import csv
import json
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

import numpy as np
import onnxruntime
import torch
from measuring import heading, note, record
from PIL import Image, ImageOps
from quality import CASES
from torchvision import ops

import visionrig
from visionrig.inference.exporting.quantizing import score_file
from visionrig.inference.scoring import prepare_scoring
from visionrig.lifecycle.stored_run import StoredRun
from visionrig.metrics.classification import CalibrationError
from visionrig.system.console import console_log

SETS = "rsscn7", "busi", "imagenette", "amazon", "kvasir", "bccd"


def command(*words: object) -> None:
    subprocess.run([sys.executable, "-m", "visionrig", *map(str, words)], capture_output=True, check=True)


def calibration_error(run: Path) -> float:
    with (run / "predictions.csv").open() as file:
        lines = [line for line in csv.DictReader(file) if line["part"] == "test"]
    confidence = np.array([float(line["confidence"]) for line in lines])
    is_right = np.array([line["label"] == line["true_label"] for line in lines])
    return CalibrationError().score([CalibrationError().fill_bins(confidence, is_right)])


def agrees(answer: dict[str, Any], output: np.ndarray, classes: list[str]) -> bool:
    """The same label, 99 % of the same pixels, or the same boxes to an IoU of 0.9."""
    if "label" in answer:
        return answer["label"] == classes[output[0].argmax()]
    if "mask" in answer:
        return np.mean(np.asarray(answer["mask"]) == output[0]) >= 0.99
    if len(answer["boxes"]) != len(output) or not len(output):
        return len(answer["boxes"]) == len(output)
    boxes = torch.tensor(
        [[box[side] for side in ("left", "top", "right", "bottom")] for box in answer["boxes"]]
    )
    labels = torch.tensor([classes.index(box["label"]) for box in answer["boxes"]])
    rows = torch.from_numpy(output)
    return bool(((ops.box_iou(boxes, rows[:, :4]) > 0.9) & (labels[:, None] == rows[:, 5])).any(1).all())


def run_file(file: Path, images: list[str]) -> tuple[list[np.ndarray], float]:
    """Each image's first output, and the median milliseconds."""
    session = onnxruntime.InferenceSession(file)
    outputs, times = [], []
    for image in images:
        pixels = np.asarray(ImageOps.exif_transpose(Image.open(image)).convert("RGB"))[None]
        start = time.perf_counter()
        outputs.append(session.run(None, {"images": pixels})[0])
        times.append(time.perf_counter() - start)
    return outputs, 1000 * statistics.median(times)


def measure(name: str, run: Path) -> None:
    case = CASES[name]
    command("train", f"data={case.root}", *case.split, "trainer.device=cpu", f"hydra.run.dir={run}")
    member, read_feed = prepare_scoring(StoredRun.open(run, trust_code=False), ())
    data = read_feed().data
    rows = data.rows("test").tolist()
    root = json.loads((run / "provenance.json").read_text())["settings"]["dataset.root"]
    images = [str(Path(root, data.name(row))) for row in rows]
    model = visionrig.load(run, device="cpu")
    answers = model.predict(images)
    if "label" in answers[0]:
        share = np.mean([own["unfamiliar"] for own in answers])
        text = f"ECE {100 * calibration_error(run):.1f} %; {100 * share:.1f} % are called unfamiliar"
        note("test images", text)
        record("confidence", name, "one seed", text)
    if name in ("rsscn7", "busi"):
        photos = model.predict(CASES["imagenette"].root / "val")
        text = f"{100 * np.mean([own['unfamiliar'] for own in photos]):.1f} % are called unfamiliar"
        note("imagenette's photos", text)
        record("confidence", f"imagenette's photos, shown to {name}'s model", "one seed", text)
    files = []
    for flags in ([], ["--int8"]):
        command("export", run, "--with-preprocessing", *flags, "--out", file := run / "exported.onnx")
        outputs, milliseconds = run_file(file, images)
        share = np.mean([agrees(*pair, model.classes) for pair in zip(answers, outputs, strict=True)])
        score = score_file(file, member.task, data, rows)
        figures = f"{file.stat().st_size / 1e6:.1f} MB; {milliseconds:.1f} ms; test score {score:.2%}"
        note("int8" if flags else "fp32", f"{figures}; agrees with predict on {share:.1%} of {len(rows)}")
        files.append(
            f"{file.stat().st_size / 1e6:.0f} MB, scores {100 * score:.1f}, agrees {100 * share:.1f}"
        )
    record("export", name, "one seed", files[0], f"int8: {files[1]}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("sets", nargs="*", default=SETS, help=f"by default: {', '.join(SETS)}")
    parser.add_argument("--runs", type=Path, help="a folder that keeps the runs for a later call")
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch, console_log(muted=True):
        for name in args.sets:
            heading(f"Shipping the default model of {name}")
            measure(name, Path(args.runs or scratch, name).absolute())


if __name__ == "__main__":
    main()
