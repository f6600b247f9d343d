"""From files to batches: readers, splits, caches and the loader."""

from visionrig.data.feed import Loading

__all__ = ["Loading"]
