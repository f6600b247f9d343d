"""The commands that use a stored run, apart from `predict`."""

import json
import os
from argparse import ArgumentParser
from collections.abc import Sequence

from visionrig.cli.arguments import (
    add_images,
    add_out,
    add_overrides,
    add_run,
    add_runs,
    add_uncalibrated,
    check_answered,
    check_out,
    parse_and_import_torch,
)
from visionrig.errors import UserError, indented
from visionrig.runs.folder import RunFolder
from visionrig.runs.scores import figure, worth_showing
from visionrig.system.console import progress_bar
from visionrig.system.spreadsheet import write_csv
from visionrig.system.storage import replacing, write_text

_EXPORT_FORMATS = {".onnx": "onnx", ".pt2": "pt2"}


def resume(parser: ArgumentParser, argv: Sequence[str]) -> None:
    add_run(parser)
    add_overrides(parser, "data_dir=/data, for a run that has moved")
    args = parse_and_import_torch(parser, argv)

    from visionrig.inference import repeat
    from visionrig.lifecycle.stored_run import StoredRun

    RunFolder(args.run.expanduser()).restore_result()
    repeat.resume(StoredRun.open(args.run, args.trust_code), args.overrides)


def rerun(parser: ArgumentParser, argv: Sequence[str]) -> None:
    add_run(parser)
    add_overrides(parser, "data_dir=/data, for a run that has moved")
    add_out(parser, "DIR", "by default, a new folder in outputs")
    args = parse_and_import_torch(parser, argv)

    from visionrig.inference import repeat
    from visionrig.lifecycle.stored_run import StoredRun

    comparison = repeat.rerun(StoredRun.open(args.run, args.trust_code), args.overrides, args.out)
    changes = indented(comparison.differences) if comparison.differences else ""
    if comparison.matches:
        print("The weights match, bit for bit." + (f" They do so despite:{changes}" if changes else ""))
    elif changes:
        raise UserError(f"The weights differ from the original's. So did the conditions:{changes}")
    else:
        raise UserError(
            "The weights differ from the original's, though versions, code, data, threads and device are the "
            "same. The run may use an operation that is not deterministic, or its config.yaml was edited."
        )


def evaluate(parser: ArgumentParser, argv: Sequence[str]) -> None:
    add_runs(parser)
    add_overrides(parser, "task.tta=flip, or dataset=folder dataset.root=photos")
    add_out(parser, "FILE", "a .json file for the metrics, or a .csv file for each image's probabilities")
    args = parse_and_import_torch(parser, argv)
    if args.out:
        check_out(args.out, ".json", ".csv")
    table = args.out if args.out and args.out.suffix.lower() == ".csv" else None

    from visionrig.inference import joint_scoring, scoring
    from visionrig.inference.ensemble import check_alike, open_runs

    runs = open_runs([args.run, *args.others], args.trust_code)
    if table or len(runs) > 1:
        check_alike(runs, "give a table of probabilities")
        metrics = joint_scoring.evaluate_jointly(runs, args.overrides, table)
    if len(runs) == 1:
        metrics = scoring.evaluate(runs[0], args.overrides)
    shown = worth_showing(metrics, len(runs[0].result.output_classes))
    width = max(map(len, shown))
    print("\n".join(f"{name:<{width}}  {figure(value)}" for name, value in shown.items()))
    if args.out and not table:
        write_text(args.out, json.dumps(metrics, indent=2) + "\n")


def export(parser: ArgumentParser, argv: Sequence[str]) -> None:
    add_runs(parser)
    add_overrides(parser, "task.tta=flip, task.confidence=0.5, or dataset.root=PATH if the data has moved")
    parser.add_argument(
        "--format", choices=_EXPORT_FORMATS.values(), help="by default, onnx unless --out ends in .pt2"
    )
    parser.add_argument(
        "--with-preprocessing", action="store_true", help="take bytes of any size, and give final answers"
    )
    parser.add_argument("--int8", action="store_true", help="quantise it, and compare it with fp32")
    add_uncalibrated(parser)
    add_out(parser, "FILE", "by default, model.onnx, model.int8.onnx or model.pt2 in RUN")
    args = parse_and_import_torch(parser, argv)
    named = _EXPORT_FORMATS.get(args.out.suffix.lower()) if args.out else None
    kind = args.format or named or "onnx"
    if named and named != kind:
        raise UserError(f"--format is {kind}, but --out ends in .{named}. Leave out --format, or rename it.")
    if args.int8 and kind != "onnx":
        raise UserError("--int8 is for --format onnx.")
    out = (args.out or args.run / f"model{'.int8' if args.int8 else ''}.{kind}").expanduser().absolute()
    if args.out:
        check_out(out)
    if out.parent.is_dir() and not os.access(out.parent, os.W_OK):
        raise UserError(f"Cannot write to {out.parent}. Name another place with --out.")

    from visionrig.inference.ensemble import open_runs
    from visionrig.inference.exporting.writing import Form, export

    runs = open_runs([args.run, *args.others], args.trust_code, not args.uncalibrated)
    notes = export(runs, Form(kind, args.with_preprocessing, args.int8), out, args.overrides)
    print(f"Model: {out}\nIts classes, input and outputs: {notes}")


def explain(parser: ArgumentParser, argv: Sequence[str]) -> None:
    add_run(parser)
    add_images(parser)
    add_out(parser, "DIR", default="explanations")
    parser.add_argument("--label", metavar="CLASS", help="by default, the model's answer for each image")
    parser.add_argument("--layer", metavar="NAME", help="by default, the last that has places")
    args = parse_and_import_torch(parser, argv)

    from visionrig.inference.explaining import Explainer
    from visionrig.inference.inputs import list_files
    from visionrig.inference.predictor import Predictor
    from visionrig.inference.table import AnswerTable

    explainer = Explainer(Predictor.of(args.run, args.device, args.trust_code), args.label, args.layer)
    files = list_files(args.paths)
    table = AnswerTable(args.out)
    faults = []
    with progress_bar("Explaining", len(files)) as advance:
        for row in explainer.rows(files):
            if "error" in row:
                faults.append(f"{row['path']}: {row['error']}")
            else:
                table.add(row["path"], row)
            advance(1)
    count = len(files) - len(faults)
    if count:
        write_csv(args.out / "maps.csv", table.rows())
        print(f"Maps of {count:,} images, and maps.csv with their labels: {args.out.absolute()}")
    check_answered(count, faults, args.paths, "explained")


def embed(parser: ArgumentParser, argv: Sequence[str]) -> None:
    add_run(parser)
    add_images(parser)
    add_out(parser, "FILE.npz", default="embeddings.npz")
    args = parse_and_import_torch(parser, argv)
    check_out(args.out, ".npz")

    import numpy as np

    from visionrig.inference.inputs import list_files
    from visionrig.inference.predictor import Predictor

    predictor = Predictor.of(args.run, args.device, args.trust_code)
    files = list_files(args.paths)
    paths, vectors, faults = [], [], []
    with progress_bar("Embedding", len(files)) as advance:
        for path, image, result in predictor.map_images(files, predictor.features):
            if image is None:
                faults.append(f"{path}: {result}")
            else:
                paths.append(path)
                vectors.append(result)
            advance(1)
    if paths:
        with replacing(args.out) as file:
            np.savez(file, paths=np.array(paths), embeddings=np.stack(vectors))
        print(f"Embeddings of {len(paths):,} images, {len(vectors[0]):,} numbers each: {args.out.absolute()}")
    check_answered(len(paths), faults, args.paths, "embedded")
