"""From a path to the ways in which it can be read, or to the reason why there is none."""

import os
from collections.abc import Iterable, Sequence
from dataclasses import replace
from itertools import islice
from pathlib import Path

from natsort import natsorted

from visionrig.data.discovery import annotated, labelled
from visionrig.data.discovery.candidates import Candidate, Constraints
from visionrig.data.files import any_files, has_files, subfolders
from visionrig.data.stores.archives import is_archive, through_archives
from visionrig.data.targets.labels import LABELS, NO_LABELS
from visionrig.errors import UserError, indented, some, suggest
from visionrig.system.console import console_log, log

ANY_IMAGES = "any images"  # It stands for the kind of target if the task needs none.

_DEPTH = 4
_MOST_ENTERED = 12  # subfolders of one folder


def existing_path(text: str) -> Path:
    path = Path(text).expanduser().absolute()
    if path.exists() or through_archives(path).exists():
        return path
    if "," in text:
        raise UserError(
            "data takes one path. To compare sets, run a command for each with the same name=. "
            "To join COCO files, add dataset.train=[FILE,FILE]."
        )
    parent = through_archives(path.parent)
    hint = suggest(path.name, natsorted(os.listdir(parent)) if parent.is_dir() else ())  # noqa: PTH208
    # What an archive holds is listed, because the user cannot see it.
    hint = hint if hint.endswith("?") or parent != path.parent else ""
    raise UserError(f"data: there is no file or folder {path}. {hint}".strip())


def find_candidates(path: Path, given: Constraints) -> list[Candidate]:
    """It finds none only if the command has chosen a reader, which can then speak for itself."""
    needs_no_targets = given.kind == ANY_IMAGES
    if needs_no_targets:
        given = replace(given, kind=None)
    is_shard = is_archive(path) and labelled.recognize_webdataset(path, given)
    place = path if is_shard else through_archives(path)
    candidates = _search(place, given)
    if needs_no_targets and given.dataset is None and place.is_dir() and len(candidates) != 1:
        candidates = [Candidate("unlabelled", place, NO_LABELS.name)]
    if not candidates and given.dataset is None:
        raise UserError(_explain_failure(path, place, given))
    # A place in the cache is written as one inside the archive, so that the config outlives the cache.
    return [
        replace(found, root=Path(os.path.normpath(path / os.path.relpath(found.root, place))))
        for found in candidates
    ]


def describe_ambiguity(path: Path, candidates: Sequence[Candidate], commands: Iterable[str]) -> str:
    message = f"{path} can be read in {len(candidates)} ways. Run the one that you mean:{indented(commands)}"
    for number, candidate in enumerate(candidates, start=1):
        if candidate.dataset == "folder":
            names = (folder.name for folder in subfolders(through_archives(candidate.root)))
            message += f"\nNumber {number} has the folders {some(names, 4)}."
    return message


def _search(path: Path, given: Constraints) -> list[Candidate]:
    """Class folders count only if there is nothing else, or only tables."""
    with console_log(muted=True):  # The reader that is chosen gives its warnings again.
        found = _search_below(path, given, _DEPTH)
    if path.is_file() or any(candidate.dataset != "list" for candidate in found):
        return found
    folders = _keep_wanted(labelled.recognize_class_folders(path), given)
    if not (found and folders):
        return found or folders
    if len(found) == 1 and (found[0].kind != LABELS.name or found[0].follows_folders):
        return found
    if any(candidate.follows_folders for candidate in found):
        log.info(f"data: using the class folders. To use {found[0].settings['train']}, add dataset=list.")
        return folders
    return [*found, *folders]


def _search_below(path: Path, given: Constraints, depth: int) -> list[Candidate]:
    """The candidates of this path or, if it has none, those of the folders in it."""
    # Annotated sets often come with tables that only list or count their images, so they are tried first.
    for recognizers in (annotated.RECOGNIZERS, labelled.RECOGNIZERS):
        found = _keep_wanted([found for recognize in recognizers for found in recognize(path, given)], given)
        replaced = {candidate.replaces for candidate in found}
        if found := [candidate for candidate in found if candidate.dataset not in replaced]:
            return found
    inner = subfolders(path) if depth and path.is_dir() else []
    if len(inner) > _MOST_ENTERED:
        return []
    return [candidate for folder in inner for candidate in _search_below(folder, given, depth - 1)]


def _keep_wanted(candidates: list[Candidate], given: Constraints) -> list[Candidate]:
    wanted = []
    for candidate in candidates:
        # That reader takes a metadata.csv too, and finds it by itself.
        if given.dataset == "huggingface" and candidate.dataset == "list":
            columns = {key: value for key, value in candidate.settings.items() if "column" in key}
            candidate = replace(candidate, dataset="huggingface", settings=columns)
        if given.dataset in (None, candidate.dataset) and given.kind in (None, candidate.kind):
            wanted.append(candidate)
    return wanted


def _explain_failure(path: Path, place: Path, given: Constraints) -> str:
    if given.kind and (others := _search(place, replace(given, kind=None))):
        return f"The task learns from {given.kind}, and {path} has {others[0].kind}."
    if place.is_file():
        return (
            f"{path} is no archive, and no table, COCO file or YOLO description whose images lie near it. "
            "For a table whose images are elsewhere, use dataset=list dataset.train=FILE dataset.root=FOLDER."
        )
    if not has_files(place):
        return f"{path} has no images, arrays or shards. For published sets, see: visionrig list dataset"
    notes = [Path(file).name for file in islice(any_files(place, (".json", ".xml", ".csv", ".txt")), 3)]
    unread = f" visionrig cannot match {some(notes)} to them." if notes else ""
    if any(b'"shapes"' in Path(file).read_bytes()[:500] for file in islice(any_files(place, (".json",)), 3)):
        return f"{path} has LabelMe's JSON files, which visionrig does not read. Convert them to COCO or VOC."
    if len(subfolders(place)) > _MOST_ENTERED:
        unread += (
            f" It has over {_MOST_ENTERED} folders, which are not searched. If one holds the set, name that."
        )
    return (
        f"Found images in {path}, but no labels: no class folders, and no table, masks or annotation files "
        f"that go with the images.{unread} To learn without labels, add task=autoencoder."
    )
