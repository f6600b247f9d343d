import io
import json
import re
import sys
from argparse import ArgumentParser
from collections.abc import Callable, Sequence
from contextlib import redirect_stdout
from functools import partial
from pathlib import Path

from visionrig.cli.arguments import add_images, add_out, add_run, check_answered, check_out
from visionrig.errors import UserError
from visionrig.system.spreadsheet import csv_text
from visionrig.system.storage import write_text


def _json_text(rows: Sequence[Sequence[object]]) -> str:
    header, *lines = rows
    records = [dict(zip(header, line, strict=True)) for line in lines]
    return json.dumps(records, ensure_ascii=False, indent=2) + "\n"


_FORMATS: dict[str, Callable[[Sequence[Sequence[object]]], str]] = {
    ".csv": csv_text,
    ".tsv": partial(csv_text, delimiter="\t"),
    ".json": _json_text,
}


def main(parser: ArgumentParser, argv: Sequence[str]) -> None:
    add_run(parser)
    add_images(parser, "image files, folders or one table, and settings such as task.confidence=0.5")
    add_out(parser, "FILE", "a .csv, .tsv or .json file; by default, CSV is printed")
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
    args = parser.parse_intermixed_args(argv)
    if args.out:
        check_out(args.out, *_FORMATS)
    overrides = [word for word in args.paths if re.match(r"[\w.]+=", word) and not Path(word).exists()]
    paths = [word for word in args.paths if word not in overrides]

    from visionrig.inference.inputs import Sheet, is_table
    from visionrig.inference.predictor import Predictor
    from visionrig.inference.table import AnswerTable, as_in_training
    from visionrig.runs.folder import RunFolder

    beside_out = args.out and args.out.with_name(f"{args.out.stem}_pictures")
    table = AnswerTable(args.pictures or beside_out or Path("predictions"))
    answered = 0
    faults = []
    with redirect_stdout(sys.stderr):  # no warning may end up in a printed table
        sheet = None
        if any(map(is_table, paths)):
            if len(paths) > 1:
                raise UserError("A table must be the only input, because the answers follow its rows.")
            settings = dict(override.split("=", 1) for override in overrides)
            root = settings.pop("dataset.root", None)
            sheet = Sheet.read(paths[0], root, settings.pop("dataset.path_column", None))
            overrides = [f"{key}={value}" for key, value in settings.items()]
        predictor = Predictor.of(args.run, args.device, args.trust_code, overrides)
        form = RunFolder.open(args.run).result().table
        top_k = 5 if args.top_k is None else args.top_k
        for number, row in enumerate(predictor.rows(sheet.paths if sheet else paths, top_k)):
            path = row.pop("path")
            error = row.pop("error", None)
            faults += [f"{path}: {error}"] if error else []
            answered += not error
            if sheet:  # It keeps the line of a bad file, so that the lines still match the table's.
                row = as_in_training(row, form) if args.top_k is None else row
                table.add(path, {sheet.heading: sheet.ids[number]} | row)
            elif not error:
                table.add(path, {"path": path} | row)
    if answered and args.out:
        write_text(args.out, _FORMATS[args.out.suffix.lower()](table.rows()))
        print(f"Predictions for {answered:,} images: {args.out.absolute()}")
        if table.has_pictures:
            print(f"Pictures: {table.folder.absolute()}")
    elif answered:
        if isinstance(sys.stdout, io.TextIOWrapper):  # A redirected table is the file that --out would write.
            sys.stdout.reconfigure(encoding="utf-8", errors="backslashreplace")
        print(csv_text(table.rows()), end="")
    check_answered(answered, faults, paths, "predicted")
