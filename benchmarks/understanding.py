"""How well the audit, untrained scoring and distillation do their jobs, and what a run's page costs."""

import argparse
import csv
import os
import random
import shutil
import tempfile
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from unittest.mock import patch

import baseline
import numpy as np
import timm
import torch
from measuring import data_dir, heading, note, record, whole
from PIL import Image

import visionrig
from visionrig.audit.findings import audit
from visionrig.audit.writing import write_table
from visionrig.config.request import compose
from visionrig.reports import run_page
from visionrig.system.console import console_log
from visionrig.training import final_evaluation

SEEDS = "seed=0,1,2"


def noisy(percent: int) -> list[str]:
    """The set's own table has labels that are wrong on purpose. Its folders have the right ones."""
    root = Path(data_dir(), "imagenette")
    table = [f"dataset.train={root / 'noisy_imagenette.csv'}", f"dataset.label_column=noisy_labels_{percent}"]
    table.append("dataset.part_column=is_valid")
    return ["experiment=vit_labels", "dataset=list", f"dataset.root={root}", *table]


def cleanlabs_scores(features: np.ndarray, labels: np.ndarray) -> dict[str, np.ndarray]:
    """Its two rankings, on the predictions of the two kinds of classifier that it recommends for features."""
    from cleanlab.rank import get_label_quality_scores
    from sklearn.linear_model import LogisticRegression
    from sklearn.model_selection import cross_val_predict
    from sklearn.neighbors import KNeighborsClassifier

    models = {
        f"logistic, C={each}": LogisticRegression(C=each, max_iter=500) for each in (0.001, 0.01, 0.1, 1)
    }
    models["10 neighbours"] = KNeighborsClassifier(10, metric="cosine")
    predict = partial(cross_val_predict, X=features, y=labels, cv=5, method="predict_proba")
    return {
        f"{name}, {method}": -get_label_quality_scores(labels, chances, method=method)
        for name, chances in zip(models, map(predict, models.values()), strict=True)
        for method in ("self_confidence", "normalized_margin")
    }


def rank_labels(scratch: Path) -> None:
    for percent in (5, 25):
        heading(f"Wrong labels among the most doubtful, at {percent} % noise")
        with console_log(muted=True):
            found = audit(compose(noisy(percent))[0])
        data, rows = found.data, found.rows[found.training]
        wrong = np.array([data.caption(row) != data.name(row).split("/")[-2] for row in rows])

        def hits(scores: np.ndarray, wrong: np.ndarray = wrong) -> int:
            return wrong[np.argsort(-scores, kind="stable")[: wrong.sum()]].sum()

        flagged = found.doubts.flagged
        flags = f"it flags {flagged.sum()}, of which {wrong[flagged].sum()} are wrong"
        note("visionrig", f"{hits(found.doubts.scores)} of {wrong.sum()}; {flags}")
        theirs = cleanlabs_scores(found.features[found.training].numpy(), data.labels[rows])
        for name, scores in theirs.items():
            note(f"cleanlab, {name}", f"{hits(scores)} of {wrong.sum()}")
        ours = f"{hits(found.doubts.scores)} of {wrong.sum()}"
        record(
            "audit", f"{percent} % wrong labels", "once", ours, f"cleanlab: {max(map(hits, theirs.values()))}"
        )
    heading("The default model at 25 % noise, with and without the flagged images")
    write_table(found, table := scratch / "audit.csv")
    compare(scratch / "excluding", *noisy(25), "split=holdout", f"dataset.exclude=null,{table}", SEEDS)


def find_planted(scratch: Path) -> None:
    heading("Foreign images that were put among imagenette's photos")
    root, rng = shutil.copytree(Path(data_dir(), "imagenette/val"), scratch / "photos"), random.Random(1)
    photos = sorted(root.glob("*/*"))
    for number, folder in enumerate(("bccd", "camvid", "mnist_m", "office_caltech") * 2):
        file = rng.choice(sorted(each for each in Path(data_dir(), folder).rglob("*") if _is_photo(each)))
        shutil.copy(file, photos[0].with_name(f"z-foreign-{number}{file.suffix}"))
    for colour in ("black", "white"):
        Image.new("RGB", (160, 160), colour).save(photos[0].with_name(f"z-blank-{colour}.png"))
    with console_log(muted=True):
        found = audit(compose(["experiment=vit_labels", f"dataset.root={root}"])[0])
    names = (Path(found.data.name(row)).name for row in found.rows)
    kinds = np.array([name.split("-")[1] if name.startswith("z-") else "original" for name in names])
    for kind in np.unique(kinds):
        outliers = np.count_nonzero(kinds[found.outliers] == kind)
        note(kind, f"{outliers} of {np.count_nonzero(kinds == kind)} are called outliers")


def time_audit(scratch: Path) -> None:
    heading("The whole command of an audit of CIFAR-100's images as PNG files, with an empty cache")
    images = baseline.Cifar(lambda image: image)
    for count in (5000, 50_000):
        root = scratch / f"{count} images"
        for row in range(count):
            image, label = images[row]
            (root / str(label)).mkdir(parents=True, exist_ok=True)
            image.save(root / f"{label}/{row}.png")
        with patch.dict(os.environ, VISIONRIG_CACHE=str(scratch / f"cache {count}")):
            seconds, megabytes = whole("-m", "visionrig", "audit", f"data={root}", "--out", f"{root}.csv")
        note(root.name, cost := f"{seconds:.0f} s, {megabytes / 1000:.1f} GB")
    record("large", f"`audit` of {count:,} small images", "once", cost)


def _is_photo(file: Path) -> bool:
    return file.suffix in (".jpg", ".png") and "annot" not in file.parent.name


def compare(folder: Path, *overrides: str) -> None:
    with console_log(muted=True):
        visionrig.sweep([*overrides, f"hydra.sweep.dir={folder}"])


def score_untrained(scratch: Path) -> None:
    heading("trainer.epochs=0 beside timm's own pipeline")
    root = Path(data_dir(), "imagenette/val")
    with console_log(muted=True):
        run = visionrig.run(
            [f"data={root}", "model=timm", "trainer.epochs=0", f"hydra.run.dir={scratch / 'run'}"]
        )
    lines = list(csv.DictReader((run.dir / "predictions.csv").read_text("utf-8").splitlines()))
    net, ids = (
        timm.create_model("resnet18.a1_in1k", pretrained=True).eval(),
        timm.data.ImageNetInfo().label_names(),
    )
    transform = timm.data.create_transform(**timm.data.resolve_model_data_config(net))
    same = 0
    for start in range(0, len(lines), 8):
        some = lines[start : start + 8]
        with torch.no_grad():
            logits = net(
                torch.stack([transform(Image.open(root / each["path"]).convert("RGB")) for each in some])
            )
        same += sum(ids[guess] == each["label"] for guess, each in zip(logits.argmax(1), some, strict=True))
    note("the same answer", f"{same} of {len(lines)} photos; top-1 is {run.metrics['test/top1']:.1%}")


def distil(scratch: Path) -> None:
    heading("A small student, with and without a teacher that had the same images")
    same = ["dataset=cifar100", "dataset.max_images=10000"]
    with console_log(muted=True):
        teacher = visionrig.run(
            [
                "experiment=cifar100_speedrun",
                *same,
                "trainer.epochs=8",
                f"hydra.run.dir={scratch / 'teacher'}",
            ]
        )
    note("the teacher", f"{teacher.metrics['test/top1']:.1%}")
    student = [*same, "model=lenet", "optimizer=adamw", "optimizer.lr=0.003", "trainer.epochs=12", SEEDS]
    compare(
        scratch / "students",
        *student,
        "task=distillation",
        f"task.teacher={teacher.dir}",
        "task.weight=0,0.9",
    )


def time_pages(scratch: Path) -> None:
    heading("What predictions.csv, the task's tables and pictures, and report.html add to a run")
    for number, noise in enumerate(
        np.random.default_rng(0).integers(256, size=(5000, 32, 32, 3), dtype="u1")
    ):
        (folder := scratch / "many" / f"class {number % 1000}").mkdir(parents=True, exist_ok=True)
        Image.fromarray(noise).save(folder / f"{number}.png")
    sets = {
        "CIFAR-100": ["dataset=cifar100"],
        "1,000 synthetic classes": [
            "dataset=folder",
            f"dataset.root={scratch / 'many'}",
            "image_size=32",
            "split.size=0.4",
        ],
        "CamVid": ["dataset=camvid", f"dataset.root={Path(data_dir(), 'camvid')}"],
        "BCCD": ["dataset=voc", f"dataset.root={Path(data_dir(), 'bccd')}"],
    }
    spent: list[float] = []

    def timing(function: Callable) -> Callable:
        def timed(*arguments: object) -> object:
            began, result = time.perf_counter(), function(*arguments)
            spent.append(time.perf_counter() - began)
            return result

        return timed

    final_evaluation._write_predictions = timing(final_evaluation._write_predictions)
    final_evaluation._describe = timing(final_evaluation._describe)
    run_page.write_run_page = timing(run_page.write_run_page)
    for number, (name, settings) in enumerate(sets.items()):
        spent.clear()
        with console_log(muted=True):
            run = visionrig.run([*settings, "trainer.max_steps=2", f"hydra.run.dir={scratch / str(number)}"])
        note(
            name, f"{sum(spent):.2f} s; the page has {(run.dir / 'report.html').stat().st_size / 1e3:,.0f} kB"
        )


def main() -> None:
    parts = {
        "audit": rank_labels,
        "large": time_audit,
        "planted": find_planted,
        "untrained": score_untrained,
        "distillation": distil,
        "pages": time_pages,
    }
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("part", nargs="?", choices=parts, help="by default, all")
    chosen = parser.parse_args().part
    for part in [chosen] if chosen else parts:
        with tempfile.TemporaryDirectory() as scratch:
            parts[part](Path(scratch))


if __name__ == "__main__":
    main()
