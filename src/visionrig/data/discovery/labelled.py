"""Recognising sets with labels, tags or numbers. Each function says how this very path can be read."""

import re
import tarfile
from contextlib import nullcontext, suppress
from dataclasses import replace
from itertools import islice
from pathlib import Path
from typing import Any

from visionrig.data.discovery.candidates import (
    ENOUGH_FROM_SCRATCH,
    Candidate,
    Constraints,
    are_small,
    choices_of_files,
    name_files,
    with_named_file,
)
from visionrig.data.files import Finder, any_files, files_in, has_files, part_in, subfolders, words
from visionrig.data.readers.labelled import arrays, folder, huggingface, lists, shards, webdataset
from visionrig.data.stores.archives import DAMAGE, TAR_ENDINGS
from visionrig.data.stores.images import Members
from visionrig.data.tables import cells
from visionrig.data.tables.columns import Columns, PartTable, find_part_column, label_candidates
from visionrig.data.tables.formats import TABLES
from visionrig.data.tables.table import names_image
from visionrig.data.tables.targets import plausible_kinds
from visionrig.data.targets.label_sets import LABEL_SETS
from visionrig.data.targets.labels import LABELS
from visionrig.data.targets.numbers import NUMBERS
from visionrig.errors import UserError

_NO_CLASS_NAMES = {"images", "image", "imgs", "img", "masks", "labels", "annotations"}
_FOLDER_OF_TABLES = re.compile("annot|label|meta|list|csv|split", re.IGNORECASE)
_SAMPLE = 16  # images that show whether a set's are small


def recognize_class_folders(path: Path) -> list[Candidate]:
    """There are several candidates if the folders could be classes, and could also each hold classes."""
    try:
        top = folder.unwrap(path)
        train = folder.unwrap(next(iter(folder.folders_of_classes(top).values())))
    except UserError:
        return []
    classes = list(filter(has_files, subfolders(train)))
    nested = [inner for inner in classes if train == top and not has_files(inner, depth=0)]
    names = [{child.name for child in subfolders(inner)} for inner in nested]
    are_sets = len(nested) <= 4 or len(set.intersection(*names)) > 1
    candidates = [found for inner in nested if are_sets for found in recognize_class_folders(inner)]
    if len(classes) < 2 or all(_NO_CLASS_NAMES & {*words(inner.name)} for inner in classes):
        return candidates
    # Crawled sets often have a few downloads that failed.
    has_empty = any(file.is_file() and not file.stat().st_size for file in map(Path, any_files(top)))
    settings = {"skip_unreadable": True} if has_empty else {}
    small = are_small(file for inner in classes[:8] for file in islice(any_files(inner), 2))
    count = sum(1 for _ in islice(any_files(train), ENOUGH_FROM_SCRATCH + 1)) if small else 0
    return [Candidate("folder", top, LABELS.name, settings, small, count), *candidates]


def recognize_arrays(path: Path, given: Constraints) -> list[Candidate]:
    files = [path] if path.suffix == ".npz" else files_in(path, ".npz", ".npy") if path.is_dir() else []
    with suppress(UserError):
        found = arrays.find_arrays(files)
        if {("train", "images"), ("train", "labels")} <= set(found):
            return [Candidate("arrays", path, LABELS.name, small=True, count=len(found["train", "labels"]()))]
    return []


def recognize_huggingface(path: Path, given: Constraints) -> list[Candidate]:
    """A folder with a metadata.csv is left to `recognize_lists`."""
    first = str(path) if path.is_file() else next(any_files(path, (".parquet",), depth=1), "")
    if not first.endswith(".parquet") or not huggingface.image_columns(Path(first)):
        return []
    try:
        top, parts = shards.find_shards(path, huggingface.PARQUET, given.settings)
    except UserError:
        if path.is_file() or len({Path(file).parent for file in any_files(path, huggingface.PARQUET)}) == 1:
            raise
        return []  # Each of its folders may be a set.
    tables, images, _ = huggingface.read_parquet_shards(top, parts, given.settings.get("path_column"))
    return _vary_labels(Candidate("huggingface", path, LABELS.name, small=_hold_small(images)), tables, given)


def recognize_webdataset(path: Path, given: Constraints) -> list[Candidate]:
    """A tar file of class folders is an archive, and not a shard."""
    first = str(path) if path.is_file() else next(any_files(path, TAR_ENDINGS, depth=1), "")
    samples = []
    if first.lower().endswith(TAR_ENDINGS):
        with suppress(*DAMAGE, OSError), tarfile.open(first) as tar:
            samples = [set(files) for _, files in islice(webdataset.tar_samples(tar), 3)]
    if not samples or not all(map(_is_labelled_image, samples)):
        return []
    # A lone archive of images and their annotations looks the same.
    if path.is_file() and given.dataset != "webdataset" and "txt" in samples[0] and "cls" not in samples[0]:
        return []
    tables, images = webdataset.read_tar_shards(shards.find_shards(path, TAR_ENDINGS, given.settings)[1])
    return _vary_labels(Candidate("webdataset", path, LABELS.name, small=_hold_small(images)), tables, given)


def _is_labelled_image(endings: set[str]) -> bool:
    return bool(endings & {"cls", "cls2", "json", "txt"}) and names_image([f".{end}" for end in endings])


def _hold_small(images: Members) -> bool:
    return are_small(map(images.read, range(min(_SAMPLE, len(images.paths)))))


def recognize_lists(path: Path, given: Constraints) -> list[Candidate]:
    """A table counts if it names images that are there."""
    if path.is_file() and path.suffix.lower() not in TABLES:
        return []
    root = path if path.is_dir() else path.parent
    if path.is_file() and part_in(root.name) and path in lists.tables_in(root.parent).get("train", ()):
        root = root.parent  # The table lies in its part's folder.
    files = with_named_file(lists.tables_in(root), path)
    for finder in map(Finder, [root, root.parent] if _FOLDER_OF_TABLES.search(root.name) else [root]):
        usable = {part: _read_usable(own, part, finder, given, path) for part, own in files.items()}
        choices = (list(choice.values()) for choice in choices_of_files(usable))
        if candidates := [found for tables in choices for found in _propose_lists(tables, finder, given)]:
            return candidates
    return []


def _read_usable(
    files: list[Path], part: str, finder: Finder, given: Constraints, named: Path
) -> list[PartTable]:
    """Any text file may lie in a download, so only a fault in the table that is plainly meant is raised."""
    usable = []
    for file in files:
        is_meant = file == named or (len(files) == 1 and file.suffix.lower() != ".txt")
        with nullcontext() if is_meant else suppress(UserError):
            listed = lists.read_list(file, part, finder, given.settings.get("path_column"))
            found = finder.count(listed.names, lists.base_folders(file, finder))
            if 2 * found >= len(set(listed.names[:100])):
                usable.append(listed)
    return usable


def _propose_lists(tables: list[PartTable], finder: Finder, given: Constraints) -> list[Candidate]:
    train = tables[0]
    if not any(any(column) for name, column in train.table.columns.items() if name != train.path_column):
        return []
    small = are_small(lists.locate_images(train, list(filter(None, train.names[:_SAMPLE])), finder))
    settings = name_files({listed.part: listed.table.source for listed in tables}, finder.root)
    candidates = _vary_labels(Candidate("list", finder.root, LABELS.name, settings, small), tables, given)
    return [replace(found, follows_folders=_follows_folders(train, found, finder)) for found in candidates]


def _follows_folders(listed: PartTable, candidate: Candidate, finder: Finder) -> bool:
    """Whether each label has one folder, and each folder one label."""
    column = candidate.settings["label_column"]
    if candidate.kind != LABELS.name or isinstance(column, list):
        return False
    sample = listed.table.only(range(0, len(listed.table), 1 + len(listed.table) // 500))
    folders = [Path(path).parent.name for path in lists.image_paths(replace(listed, table=sample), finder)]
    labels = sample.columns[column]
    return len(set(zip(folders, labels, strict=True))) == len(set(folders)) == len(set(labels))


def _vary_labels(candidate: Candidate, tables: list[PartTable], given: Constraints) -> list[Candidate]:
    """The candidate once for each column that may be the target, and for each kind that it may be."""
    table = trained = tables[0].table
    candidate = replace(candidate, count=sum(len(own.table) for own in tables if own.part == "train"))
    settings = dict(candidate.settings)
    if given.settings.get("part_column") is not False and (part := find_part_column(table)):
        settings["part_column"] = part
        trained = table.only([row for row, name in enumerate(cells.parts(table, part)) if name == "train"])
    keys = "label_column", "part_column", "group_column"
    named: dict[str, Any] = {key: given.settings.get(key) for key in keys}
    choices = label_candidates(tables, Columns(target_kind=given.kind, **named))
    candidates = []
    for names in choices if len(trained) else ():
        kinds = [kind.name for kind in plausible_kinds(trained, names)]
        is_doubtful = kinds != [LABELS.name]
        is_tabular = given.kind in (LABELS.name, LABEL_SETS.name, NUMBERS.name)
        if is_tabular and (len(choices) == 1 or given.kind in kinds):
            kinds = [str(given.kind)]
        chosen = settings | {"label_column": names if len(names) > 1 else names[0]}
        candidates += [
            replace(candidate, kind=kind, settings=chosen, is_doubtful=is_doubtful) for kind in kinds
        ]
    return candidates


RECOGNIZERS = recognize_huggingface, recognize_webdataset, recognize_arrays, recognize_lists
