"""From an image to the model's input. Training, `eval`, `predict` and `export` all get their steps here."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, Literal, Self

import numpy as np
import torch

from visionrig.augment.normalize import Normalize
from visionrig.augment.operations import is_fixed, rescales, takes_any_size
from visionrig.augment.pipeline import Pipeline, plan
from visionrig.augment.placement import Size
from visionrig.build.steps import build_after_norm, build_stages, build_steps
from visionrig.config.groups import MAIN_VIEW, AugConfig, Section
from visionrig.config.schema import Config
from visionrig.data.imageset import ImageSet
from visionrig.data.loading.batch import Batch
from visionrig.data.loading.feed import Feed
from visionrig.data.loading.spatial import loader_class
from visionrig.data.stores.decode import LARGE, with_channels
from visionrig.data.stores.images import ArrayImages, Images
from visionrig.data.stores.rasters import RasterImages
from visionrig.data.stores.shrunk import as_if_cached
from visionrig.data.targets.kind import TargetKind
from visionrig.data.targets.labels import NO_CLASS
from visionrig.errors import UserError
from visionrig.randomness import Draws

Shape = tuple[int, int, int]  # (C, H, W)
OWN_SCALE_TILE = 512  # its least side, under aug steps that keep an image's scale


def build_pipeline(config: Config, data: ImageSet, section: Section, view: str, norm: Normalize) -> Pipeline:
    """The `train` or the `eval` pipeline of a view, for images that are stored as this set's are."""
    aug = config.aug
    stages = build_stages(aug, section, view, data.kind.spatial, data.has_rasters)
    after_norm = build_after_norm(aug, view, len(data.classes)) if section == "train" else {}
    return plan(
        stages.on_bytes,
        norm,
        {**stages.after_norm, **after_norm},
        before_norm=stages.before_norm,
        in_memory=data.in_memory,
        spatial=data.kind.spatial,
        bands=int(config.channels) if data.has_rasters else 0,
        reference=config.loader.reference,
    )


def output_shape(config: Config, data: ImageSet, section: Section, view: str = MAIN_VIEW) -> Shape:
    """It is tried on the set's most awkward images, so a step that cannot take them is refused here."""
    # The statistics are not decided yet, as they depend on the channels that the steps give.
    pipeline = build_pipeline(config, data, section, view, Normalize(0, 1)).without_batch_steps()
    used = np.concatenate(list(data.parts.values()))
    heights, widths = data.images.sizes[used].T
    ratios = heights / widths
    rows = np.unique(used[[heights.argmin(), widths.argmin(), ratios.argmin(), ratios.argmax(), -1]])
    channels = int(config.channels)
    loader = loader_class(data)(data, rows, [(0, len(rows))], pipeline, channels, Draws.of("trial"))
    _, depth, height, width = next(loader.batches()).images.shape
    return depth, height, width


@dataclass(frozen=True)
class Preprocessing:
    """How a run prepares images: its resolved config, and what it found in the set that it was trained on."""

    config: Config
    shape: Shape  # of a training image as the model gets it
    eval_shape: Shape
    source_size: Size | None  # the size that all of the set's images had, if they had one
    in_memory: bool  # whether they were kept decoded, as one array
    normalized: Literal["known", "unknown"] | None = None  # if the set has done that, whether it is known how
    _built: dict[object, dict[str, Pipeline]] = field(default_factory=dict, repr=False)

    @classmethod
    def from_record(cls, config: Config, record: Mapping[str, Any]) -> Self:
        size = record["source_size"] and tuple(record["source_size"])
        shapes = tuple(record["train"]), tuple(record["eval"])
        return cls(config, *shapes, size, record["in_memory"], record.get("normalized"))

    def record(self) -> dict[str, Any]:
        """What result.json keeps under `input`."""
        shapes = {"train": self.shape, "eval": self.eval_shape}
        record = {**shapes, "source_size": self.source_size, "in_memory": self.in_memory}
        return record | {"normalized": self.normalized} if self.normalized else record

    @cached_property
    def normalize(self) -> Normalize:
        normalize = self.config.norm.build()
        if not isinstance(normalize, Normalize):
            raise UserError("norm._target_ must be visionrig.augment.Normalize. Set norm.mean and norm.std.")
        return normalize

    def pipelines(self, config: Config, data: ImageSet, section: Section) -> dict[str, Pipeline]:
        views = config.aug.view_names(section)
        return {view: build_pipeline(config, data, section, view, self.normalize) for view in views}

    def scoring_feed(self, data: ImageSet) -> Feed:
        """For any images, not only the run's own. It builds no training steps, which may need other files."""
        channels = int(self.config.channels)
        bands = {data.images.channels, channels}
        if len(bands) > 1 and bands != {1, 3}:
            raise UserError(f"These images have {data.images.channels} bands, and the run takes {channels}.")
        tile = self._tile_for(data)
        size = tile or data.size
        key = size == self.source_size, data.in_memory, data.has_rasters, data.kind.spatial
        if key not in self._built:
            self._built[key] = self.pipelines(self.config_for(size), data, "eval")
        views = dict(self._built[key])
        main = views.pop(MAIN_VIEW)
        feed = Feed(data, main, main, self.config.loader, channels, self.shape, self.eval_shape)
        return replace(feed, seed=self.config.seed, eval_views=views, tile=tile)

    def _tile_for(self, data: ImageSet) -> Size | None:
        """A run that keeps its images' scale takes a large one in tiles, even if it learnt from none."""
        if self.config.tile_scale:
            return tiles_of(self.config)[0]
        is_large = data.kind.spatial and data.images.sizes.prod(1).max() > LARGE
        is_unlike_its_own = is_large and data.size != self.source_size
        if is_unlike_its_own and takes_tiles(self.config) and keeps_sizes(self.config.aug):
            return OWN_SCALE_TILE, OWN_SCALE_TILE
        return None

    def config_for(self, size: Size | None) -> Config:
        """Eval steps that rely on the size of the run's own images get a resize in front for other sizes."""
        resize = resize_step(list(self.source_size or ()))
        if self.config.tile_scale and size != self.source_size:
            return self.config.with_steps_first({"tile": resize}, "eval", MAIN_VIEW)
        if self.source_size in (None, size) or keeps_sizes(self.config.aug):
            return self.config
        return with_resize(self.config, {"source": resize}, ["eval"])

    def batch_of(self, image: Images, kind: TargetKind, device: torch.device) -> Batch:
        """One new image, first stored as the run's own were: that decides which code resizes it.

        Its tiles will be made on the device. An image that has none stays on the CPU.
        """
        if self.normalized and isinstance(image, RasterImages):
            if self.normalized == "unknown" and image.read(0).dtype.kind != "f":
                raise UserError(
                    "It is not known how the run's dataset has normalised its images. Give tensors as it "
                    "does, or train again with a norm that says how."
                )
            image = replace(image, is_normalized=True)
        side = self.config.loader.cached_side
        if side and not self.in_memory:
            image = as_if_cached(image, side, self.config.loader.cache_format)
        has_source_size = tuple(image.sizes[0]) == self.source_size
        if self.in_memory and has_source_size and not isinstance(image, RasterImages):
            picture = with_channels(image.open(0), int(self.config.channels))
            image = ArrayImages(np.atleast_3d(np.asarray(picture))[None])
        rows = np.zeros(1, np.int64)
        data = ImageSet(image, rows, [NO_CLASS], {}, "", kind=kind, targets=[None])
        feed = self.scoring_feed(data)
        return next((replace(feed, device=device) if feed.tile else feed).evaluation(rows).batches())

    @cached_property
    def suits_threads(self) -> bool:
        """Whether several images can be prepared at once, as pictures can be by stock steps."""
        aug = self.config.aug
        steps = [step for view in aug.view_names("eval") for step in build_steps(aug, "eval", view).values()]
        return all(map(is_fixed, steps)) and not (self.config.dataset.value_range or self.config.tile_scale)


def takes_tiles(config: Config) -> bool:
    return getattr(config.task.component.locate(), "takes_tiles", False)


def tiles_of(config: Config) -> tuple[Size, Size]:
    """A tile's size in the original, and as the aug steps get it."""
    size = np.resize(config.image_size, 2)
    size = np.maximum(size, OWN_SCALE_TILE) if keeps_sizes(config.aug) else size
    return tuple(np.rint(size / config.tile_scale).astype(int).tolist()), tuple(size.tolist())


def keeps_sizes(aug: AugConfig) -> bool:
    return any(map(takes_any_size, build_steps(aug, "train").values()))


def lacks_resize(aug: AugConfig, section: Section, view: str = MAIN_VIEW) -> bool:
    return aug.has_section(section, view) and not any(map(rescales, build_steps(aug, section, view).values()))


def with_resize(config: Config, steps: dict[str, Any], sections: Iterable[Section]) -> Config:
    """Put the steps in front of these sections, in each view that does not resize its images itself."""
    aug = config.aug
    for section in sections:
        for view in aug.view_names(section):
            if lacks_resize(aug, section, view):
                config = config.with_steps_first(steps, section, view)
    return config


def resize_step(size: object) -> dict[str, Any]:
    return {"_target_": "torchvision.transforms.v2.Resize", "size": size, "interpolation": "${interpolation}"}
