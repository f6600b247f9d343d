"""From the `dataset`, `split` and `loader.cache` settings to a split set."""

from pathlib import Path

from visionrig.assembly.validation import reader_node, subset_settings
from visionrig.config import targets
from visionrig.config.tree import Config, interpolated, literal
from visionrig.console import log
from visionrig.data.imageset import PARTS, ImageSet
from visionrig.data.photos import with_short_side
from visionrig.data.readers.datasets import from_datasets
from visionrig.data.subset import Subset
from visionrig.errors import UserError


def anchor_paths(draft: Config) -> None:
    """Make the draft's paths absolute, so that the stored config means the same from any folder."""

    def absolute(path: object) -> str:
        return literal(str(Path(str(path)).expanduser().absolute()))

    draft["data_dir"] = absolute(interpolated(draft, "data_dir"))
    if draft["init_from"] is not None:
        draft["init_from"] = absolute(interpolated(draft, "init_from"))
    dataset = interpolated(draft, "dataset")
    if (root := dataset.get("root")) is not None:
        draft["dataset"]["root"] = absolute(root)
    for section, base in (("dataset", root), ("split", None)):
        for part in PARTS:
            name = draft[section].get(part)
            in_root = base is not None and Path(str(base), str(name)).expanduser().is_file()
            if isinstance(name, str) and Path(name).expanduser().is_file() and not in_root:
                draft[section][part] = absolute(name)


def read_whole(dataset: Config) -> ImageSet:
    context = {"classes": dataset.get("classes"), "download": dataset.get("download", True)}
    data = targets.build(reader_node(dataset), "dataset", **context)
    data = Subset(**subset_settings(dataset))(data if isinstance(data, ImageSet) else from_datasets(data))
    if not len(data.rows("train")):
        raise UserError("The dataset has no training images.")
    return data


def read_split(draft: Config) -> ImageSet:
    data = targets.build(
        interpolated(draft, "split"), "split", data=read_whole(interpolated(draft, "dataset"))
    )
    return decoded(data, interpolated(draft, "loader").get("cache"))


def decoded(data: ImageSet, short_side: int | None) -> ImageSet:
    if short_side and data.kind not in ("labels", "no labels"):
        raise UserError(
            f"loader.cache is for plain photos, and this set has {data.kind}. Shrink them in aug."
        )
    if short_side and data.in_memory:
        log.warning("loader.cache has no effect: these images are small, and kept decoded anyway")
    return with_short_side(data, short_side) if short_side and not data.in_memory else data
