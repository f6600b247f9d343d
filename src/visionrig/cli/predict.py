"""`visionrig predict`: a model's answers as a table, or as labels to train on."""

import io
import json
import re
import sys
from argparse import ArgumentParser, Namespace
from collections.abc import Callable, Iterator, Sequence
from contextlib import nullcontext, redirect_stdout
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

from visionrig.cli.arguments import (
    add_images,
    add_out,
    add_runs,
    add_uncalibrated,
    check_answered,
    check_out,
    parse_and_import_torch,
)
from visionrig.errors import UserError
from visionrig.system.console import progress_bar
from visionrig.system.spreadsheet import csv_text
from visionrig.system.storage import write_text

if TYPE_CHECKING:
    from visionrig.inference.answering import Answering
    from visionrig.inference.inputs import Sheet


def _json_text(rows: Sequence[Sequence[object]]) -> str:
    header, *lines = rows
    records = [dict(zip(header, line, strict=True)) for line in lines]
    return json.dumps(records, ensure_ascii=False, indent=2) + "\n"


_TABLES: dict[str, Callable[[Sequence[Sequence[object]]], str]] = {
    "csv": csv_text,
    "tsv": partial(csv_text, delimiter="\t"),
    "json": _json_text,
}
_ENDINGS = (*_TABLES, "jsonl")
_LABELS = {"coco": "FILE.json", "yolo": "FOLDER"}  # what `--out` is for each


def main(parser: ArgumentParser, argv: Sequence[str]) -> None:
    add_runs(parser, ", or an exported .onnx file")
    add_uncalibrated(parser)
    add_images(parser, "image files, videos, folders or one table, and settings such as task.confidence=0.5")
    add_out(
        parser, "FILE", "a .csv, .tsv, .json or .jsonl file, or the labels' place; by default, CSV is printed"
    )
    parser.add_argument("--format", choices=[*_ENDINGS, *_LABELS], help="default: by the ending of --out")
    parser.add_argument(
        "--pictures",
        type=Path,
        metavar="DIR",
        help="for tasks that draw; default: FILE_pictures, or else predictions",
    )
    parser.add_argument(
        "--top-k",
        type=int,
        metavar="K",
        help="labels for each image; default: 5, and for a table its own columns",
    )
    parser.add_argument(
        "--video", type=Path, metavar="FILE", help="an .mp4 file, for one video with its answers"
    )
    args = parse_and_import_torch(parser, argv)
    args.format = _settle_format(args)
    overrides = [word for word in args.paths if re.match(r"[\w.]+=", word) and not Path(word).exists()]
    paths = [word for word in args.paths if word not in overrides]

    from visionrig.inference.inputs import Sheet, is_table, is_video
    from visionrig.inference.opening import open_model

    if args.video:
        if len(paths) > 1 or not is_video(paths[0]) or args.format in _LABELS:
            raise UserError("--video needs one video as the only input, and no --format of labels.")
        if args.video.suffix.lower() != ".mp4" or args.video.resolve() == Path(paths[0]).resolve():
            raise UserError("--video must end in .mp4, and must not be the input.")
    with redirect_stdout(sys.stderr):  # no warning may end up in a printed table
        sheet = None
        if any(map(is_table, paths)):
            if len(paths) > 1:
                raise UserError("A table must be the only input, because the answers follow its rows.")
            settings = dict(override.split("=", 1) for override in overrides)
            root = settings.pop("dataset.root", None)
            sheet = Sheet.read(paths[0], root, settings.pop("dataset.path_column", None))
            overrides = [f"{key}={value}" for key, value in settings.items()]
        predictor = open_model(
            [args.run, *args.others], overrides, args.device, args.trust_code, not args.uncalibrated
        )
    if args.format in _LABELS:
        answered, faults = _write_labels(args, predictor, sheet.paths if sheet else paths)
    else:
        answered, faults = _write_table(args, predictor, paths, sheet)
    check_answered(answered, faults, paths, "predicted")


def _settle_format(args: Namespace) -> str:
    out, chosen = args.out, args.format
    if chosen not in _LABELS:
        if out:
            check_out(out, *(f".{ending}" for ending in ([chosen] if chosen else _ENDINGS)))
            if out.is_file() and out.suffix.lower() == ".json" and _holds_labels(out):
                raise UserError(f"{out} holds COCO's labels, which would be lost. Choose another --out.")
        return out.suffix.lower()[1:] if out else chosen or "csv"
    if not out:
        raise UserError(f"--format {chosen} needs --out {_LABELS[chosen]}.")
    check_out(out, *([".json"] if chosen == "coco" else []))
    if out.is_file() or (out.exists() and (chosen == "coco" or any(out.iterdir()))):
        raise UserError(
            f"{out} is there already, and may hold labels that were corrected. Choose another --out."
        )
    if args.pictures or args.top_k:
        raise UserError(f"--pictures and --top-k have no effect on --format {chosen}.")
    return chosen


def _holds_labels(file: Path) -> bool:
    from visionrig.data.readers.annotated.coco import is_coco, notes_paths

    return is_coco(file) or (file.stat().st_size > 0 and notes_paths(file))


def _with_bar(answer: Callable[[Any], Iterator[Any]], paths: Sequence[str]) -> Iterator[Any]:
    """A video's frames are not counted beforehand, as that would mean decoding them."""
    from visionrig.inference.inputs import is_video, list_files

    has_video = any(map(is_video, paths))
    files = paths if has_video else list_files(paths)
    with progress_bar("Predicting", None if has_video else len(files)) as advance:
        for result in answer(files):
            yield result
            advance(1)


def _write_labels(args: Namespace, predictor: "Answering", paths: Sequence[str]) -> tuple[int, list[str]]:
    from visionrig.inference.labels import WRITERS

    results = list(_with_bar(predictor.labels, paths))
    if images := [result for result in results if not isinstance(result, str)]:
        WRITERS[args.format](args.out, images, predictor.classes)
        objects = sum(len(image.objects.boxes) for image in images)
        print(f"{objects:,} objects in {len(images):,} images: {args.out.absolute()}")
    return len(images), [result for result in results if isinstance(result, str)]


def _write_table(
    args: Namespace, predictor: "Answering", paths: Sequence[str], sheet: "Sheet | None"
) -> tuple[int, list[str]]:
    from visionrig.inference.answering import UNFAMILIAR
    from visionrig.inference.table import AnswerTable, as_in_training
    from visionrig.inference.video import writing_video

    beside_out = args.out and args.out.with_name(f"{args.out.stem}_pictures")
    table = AnswerTable(args.pictures or beside_out or Path("predictions"))
    is_nested = args.format == "jsonl"
    top_k = 5 if args.top_k is None else args.top_k
    draws = bool(args.pictures) or not is_nested
    answered = 0
    unfamiliar = []
    faults = []
    records = []
    with redirect_stdout(sys.stderr), writing_video(args.video) if args.video else nullcontext() as video:
        answer = partial(predictor.rows, top_k=top_k, draws=draws, video=video)
        for number, row in enumerate(_with_bar(answer, sheet.paths if sheet else paths)):
            path = row.pop("path")
            error = row.pop("error", None)
            faults += [f"{path}: {error}"] if error else []
            answered += not error
            unfamiliar += [path] if row.get(UNFAMILIAR) is True else []
            if is_nested:
                records.append(
                    table.as_record(path, {"path": path} | row | ({"error": error} if error else {}))
                )
            elif sheet:  # It keeps the line of a bad file, so that the lines still match the table's.
                row = as_in_training(row, predictor.table) if args.top_k is None else row
                table.add(path, {sheet.heading: sheet.ids[number]} | row)
            elif not error:
                table.add(path, {"path": path} | row)
    if answered:
        lines = (json.dumps(record, ensure_ascii=False) + "\n" for record in records)
        _put_out("".join(lines) if is_nested else _TABLES[args.format](table.rows()), args.out, answered)
    if unfamiliar:
        share = f"{len(unfamiliar):,} of {answered:,} images"
        print(f"Unlike the training images, so in doubt: {share}, such as {unfamiliar[0]}", file=sys.stderr)
    if table.has_pictures and args.out:
        print(f"Pictures: {table.folder.absolute()}")
    return answered, faults


def _put_out(text: str, out: Path | None, images: int) -> None:
    if out:
        write_text(out, text)
        print(f"Predictions for {images:,} images: {out.absolute()}")
        return
    if isinstance(sys.stdout, io.TextIOWrapper):  # A redirected table is the file that --out would write.
        sys.stdout.reconfigure(encoding="utf-8", errors="backslashreplace")
    print(text, end="")
