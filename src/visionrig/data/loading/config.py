"""The `loader` settings."""

from dataclasses import dataclass

from pydantic import NonNegativeInt, PositiveInt

from visionrig.ranges import Auto, CacheFormat

USUAL_SHORT_SIDE = 256


@dataclass(frozen=True)
class Loading:
    batch_size: PositiveInt = 128
    eval_batch_size: PositiveInt = 128
    workers: NonNegativeInt | Auto = "auto"
    pin_memory: bool = True
    drop_last: bool = False
    cache: PositiveInt | None = None
    balanced: bool = False
    reference: bool = False
    cache_format: CacheFormat = "raw"

    @property
    def cached_side(self) -> int | None:
        """Asking for JPEGs asks for a cache."""
        return self.cache or (USUAL_SHORT_SIDE if self.cache_format == "jpeg" else None)
