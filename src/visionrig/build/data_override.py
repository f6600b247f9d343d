"""`data=PATH`, which stands for the overrides that read the download at that path."""

import os
from collections.abc import Callable, Sequence
from contextlib import suppress
from itertools import islice
from pathlib import Path

from natsort import natsorted

from visionrig.build.task import task_class
from visionrig.config.composition import composed, parse_value
from visionrig.config.overrides import override_key, written
from visionrig.config.request import compose
from visionrig.data.readers.archives import is_archive, through_archives
from visionrig.data.readers.reading import Reading, Wish, common_size
from visionrig.data.readers.recognition import readings_of
from visionrig.data.readers.tree import any_files, has_files, subfolders
from visionrig.data.readers.webdataset import recognize as as_shard
from visionrig.data.targets.labels import NO_LABELS
from visionrig.errors import UserError, indented, shell_word, some, suggest
from visionrig.system.console import log
from visionrig.tasks.needs import TASK_FOR

_PRETRAINED = ("timm", "torchvision")
_CROP = 512
_ANY_IMAGES = "any images"


def for_training(overrides: Sequence[str], config_dirs: Sequence[str | Path], command: str) -> list[str]:
    """With a reader, a task and a recipe in place of `data`, unless other overrides choose them."""
    given = {override_key(each): each.partition("=")[2] for each in overrides if each != _data_in(overrides)}
    chosen = [f"{key}={given[key].split(',')[0]}" for key in ("experiment", "task") if key in given]
    if config_dirs and chosen:
        with suppress(UserError):
            if "data" in composed(chosen, config_dirs):  # The user's recipe has a key of that name.
                return list(overrides)
    task = kind = None
    if chosen:
        request = compose(chosen, config_dirs)[0]
        if "task" in given or request.choices["task"] != "classification":
            task, kind = request.choices["task"], task_class(request.config).needs.targets or _ANY_IMAGES

    def says(reading: Reading) -> dict[str, str]:
        own = task or TASK_FOR[reading.kind]
        choices = {} if own == "classification" else {"task": own}
        # Tasks of masks, boxes and points bring their own model, and small images suit the default one.
        is_photos = own in ("classification", "multilabel", "regression") and not reading.small
        if is_photos and given.get("model", "timm") in _PRETRAINED and "experiment" not in given:
            # A crop or a mirror could change the number that an image shows.
            keeps_aug = own != "regression" or any(key.startswith("aug.") for key in given)
            choices |= {"experiment": "finetune"} | ({} if keeps_aug else {"aug": "none"})
        if own == "segmentation" and not {"experiment", "aug"} & set(given) and _are_large(reading):
            choices["image_size"] = str(_CROP)
        return choices

    expanded = _expanded(overrides, kind, says, command)
    if command.startswith("visionrig train") and not {"experiment", "model", "task", "init_from"} & set(
        map(override_key, expanded)
    ):
        log.info("model: a small network from scratch. For a pretrained one, add experiment=finetune.")
    return expanded


def for_scoring(overrides: Sequence[str], kind: str | None, command: str) -> list[str]:
    """With a reader in place of `data`. The task is the stored run's, and learns from this `kind`."""
    return _expanded(overrides, kind or _ANY_IMAGES, lambda reading: {}, command)


def _data_in(overrides: Sequence[str]) -> str:
    return next(each for each in reversed(overrides) if each.startswith("data="))


def _expanded(
    overrides: Sequence[str], kind: str | None, says: Callable[[Reading], dict[str, str]], command: str
) -> list[str]:
    rest = [each for each in overrides if not each.startswith("data=")]
    given = {override_key(each): each for each in rest}
    path, settings = _path_of(_data_in(overrides)), {}
    for key in (key for key in given if key.startswith("dataset.")):
        with suppress(UserError):  # A setting that is swept has no one value.
            settings[key.removeprefix("dataset.")] = parse_value(given[key])
    if "root" in settings:
        raise UserError("data and dataset.root both say where the data is. Give one of them.")
    dataset = given["dataset"].partition("=")[2] if "dataset" in given else None
    wish = Wish(None if kind == _ANY_IMAGES else kind, dataset, settings)
    place = path if is_archive(path) and as_shard(path, wish) else through_archives(path)
    if kind == _ANY_IMAGES and dataset is None and place.is_dir() and not _has_one_label(place, wish):
        readings = [Reading("unlabelled", place, NO_LABELS.name)]
    else:
        readings = readings_of(place, wish)

    def overrides_of(reading: Reading) -> list[str]:
        root = _within(reading.root, place, path)
        own = {
            f"dataset.{key}": written(value) for key, value in {"root": str(root), **reading.settings}.items()
        }
        texts = {"dataset": reading.dataset, **own, **says(reading)}
        return [f"{key}={text}" for key, text in texts.items() if key not in given]

    if len(readings) > 1:
        commands = (" ".join([command, *map(shell_word, [*overrides_of(each), *rest])]) for each in readings)
        folders = "".join(
            f"\nNumber {number} has the folders {some((each.name for each in subfolders(reading.root)), 4)}."
            for number, reading in enumerate(readings, start=1)
            if reading.dataset == "folder"
        )
        lead = f"{path} can be read in {len(readings)} ways. Run the one that you mean:"
        raise UserError(lead + indented(commands) + folders)
    if not readings and dataset is None:
        raise UserError(_why_not(path, place, wish))
    found = overrides_of(readings[0]) if readings else [f"dataset.root={written(str(path))}"]
    log.info(f"data: read as {' '.join(map(shell_word, found))}")
    return [*found, *rest]


def _are_large(reading: Reading) -> bool:
    """Masked images of one size would be learnt whole, which a batch of large ones has no memory for."""
    size = common_size(islice(any_files(reading.root if reading.root.is_dir() else reading.root.parent), 4))
    return size is not None and min(size) > 1.5 * _CROP


def _has_one_label(place: Path, wish: Wish) -> bool:
    return len(readings_of(place, wish)) == 1


def _path_of(override: str) -> Path:
    text = override.partition("=")[2]
    if not text:
        raise UserError("data needs a path: a folder, an archive, a table or an annotation file.")
    if text[0] in "'\"" and "','" not in text and not Path(text).exists():
        text = str(parse_value(override))
    path = Path(text).expanduser().absolute()
    if path.exists() or through_archives(path).exists():
        return path
    if "," in text:
        raise UserError("data takes one path. To compare sets, run a command for each with the same name=.")
    parent = through_archives(path.parent)
    hint = suggest(path.name, natsorted(os.listdir(parent)) if parent.is_dir() else ())  # noqa: PTH208
    # What an archive holds is listed, because the user cannot see it.
    hint = hint if hint.endswith("?") or parent != path.parent else ""
    raise UserError(f"data: there is no file or folder {path}. {hint}".strip())


def _within(root: Path, place: Path, path: Path) -> Path:
    """A place in the cache is written as one inside the archive, so that the config outlives the cache."""
    return Path(os.path.normpath(path / os.path.relpath(root, place)))


def _why_not(path: Path, place: Path, wish: Wish) -> str:
    if wish.kind and (others := readings_of(place, Wish(None, None, wish.settings))):
        return f"The task learns from {wish.kind}, and {path} has {others[0].kind}."
    if place.is_file():
        return (
            f"{path} is no archive, and no table, COCO file or YOLO description whose images lie near it. "
            "For a table whose images are elsewhere, use dataset=list dataset.train=FILE dataset.root=FOLDER."
        )
    if not has_files(place):
        return f"{path} has no images, arrays or shards. For published sets, see: visionrig list dataset"
    notes = [Path(each).name for each in islice(any_files(place, (".json", ".xml", ".csv", ".txt")), 3)]
    unread = f" visionrig cannot match {some(notes)} to them." if notes else ""
    return (
        f"Found images in {path}, but no labels: no class folders, and no table, masks or annotation files "
        f"that go with the images.{unread} To learn without labels, add task=autoencoder."
    )
