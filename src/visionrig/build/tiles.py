"""`tile_scale`: whether a set's images are too large to be seen whole, and at what scale they then are."""

import numpy as np

from visionrig.build.preprocessing import OWN_SCALE_TILE, keeps_sizes, takes_tiles
from visionrig.build.steps import build_stages
from visionrig.config.schema import Config
from visionrig.data.imageset import ImageSet
from visionrig.data.stores.decode import LARGE
from visionrig.data.targets.boxes import ObjectKind
from visionrig.data.targets.spatial import smallest_objects
from visionrig.errors import UserError
from visionrig.models.pretrained import ExpectedInput
from visionrig.system.console import log

_USUAL_SIDE = 392  # of a model's input, and so of a tile
_TOO_SMALL, _WANTED = 8, 16  # pixels that an object spans in that input
_LARGEST_DENSE = 1024  # the side of a tile in the original, if it gets a map for each class


def decide_tiles(config: Config, data: ImageSet, weights: ExpectedInput | None) -> Config:
    """With `tile_scale` decided and, if there are tiles, their `image_size`."""
    scale = config.tile_scale
    if not takes_tiles(config) or not scale:
        if scale not in (None, "auto"):
            raise UserError("tile_scale is for segmentation, detection, instances, keypoints and counting.")
        return config.updated(tile_scale=None)
    if data.is_random and scale != "auto":
        raise UserError("tile_scale would cut one draw of each image, which the dataset augments by itself.")
    # The steps are built only to see their kinds, so any values will do for what is still undecided.
    aug = config.updated(image_size=_USUAL_SIDE, interpolation="bilinear", crop_fraction=1.0).aug
    if scale == "auto" and (data.is_random or build_stages(aug, "train").has_own_size):
        return config.updated(tile_scale=None)
    own_scale = keeps_sizes(aug)
    size = config.image_size
    if size == "auto":
        usual = OWN_SCALE_TILE if own_scale else _USUAL_SIDE
        size = (weights and weights.image_size) or config.aug_size or usual
    if scale == "auto":
        scale, reason = _choose_scale(data, float(np.sqrt(np.resize(size, 2).prod())), own_scale)
        if not scale:
            return config.updated(tile_scale=None)
        log.info(f"input: tiles at a scale of {scale:g}, because {reason}. tile_scale=null turns that off.")
    return config.updated(tile_scale=scale, image_size=size)


def _choose_scale(data: ImageSet, side: float, own_scale: bool) -> tuple[float | None, str]:
    areas = data.images.sizes[np.concatenate(list(data.parts.values()))].prod(1)
    too_large = f"some images have over {LARGE:,} pixels"
    if own_scale:
        return 1.0 if areas.max() > LARGE else None, too_large
    whole = max(side, _USUAL_SIDE) / np.sqrt(np.median(areas))  # the scale at which an image would fit
    least = side / _LARGEST_DENSE if areas.max() > LARGE and not isinstance(data.kind, ObjectKind) else 0
    if whole > 0.5 and not least:
        return None, ""
    span = smallest_objects(data) * np.sqrt(np.median(areas))
    if span * whole < _TOO_SMALL:
        reason = f"objects of {span:.0f} px would have {span * whole:.1f} in an image that is seen whole"
        return round(min(1, max(_WANTED / span, least)), 3), reason
    return round(min(1, max(whole, least)), 3) if least else None, too_large
