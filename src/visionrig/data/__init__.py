"""From files to batches. A reader makes an `ImageSet`, a split divides it, and a loader batches it."""

from visionrig.data.loading.config import Loading
