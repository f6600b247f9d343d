"""Noticing that a run waits for its data more than it trains, and saying what would help."""

from collections.abc import Iterator
from contextlib import contextmanager
from time import monotonic

from visionrig.augment.operations import batched_form, is_fixed, is_quick
from visionrig.data.loading.feed import Feed
from visionrig.system.console import log
from visionrig.system.processes import usable_cores

_LEAST_SECONDS = 1.0  # A shorter wait is not worth a message.
_LARGE_CACHE = 10e9  # bytes


class DataWaits:
    def __init__(self, advice: str) -> None:
        self._advice = advice
        self._waited = 0.0
        self._reported = False
        self._since: float | None = None

    @contextmanager
    def for_data(self) -> Iterator[None]:
        """The wait for the first batch does not count, because workers start and caches fill during it."""
        asked = monotonic()
        yield
        if self._since is None:
            self._since = monotonic()
        else:
            self._waited += monotonic() - asked

    def report_once(self) -> None:
        """Called at the end of each epoch. It judges the first one in which this process has trained."""
        if self._reported or self._since is None:
            return
        self._reported = True
        elapsed = monotonic() - self._since
        if self._waited > max(elapsed / 2, _LEAST_SECONDS):
            log.warning(
                f"This epoch spent {self._waited / elapsed:.0%} of its time waiting for data. {self._advice}"
            )


def loading_advice(feed: Feed) -> str:
    """The options that would make this feed's training batches come sooner, the likeliest first."""
    data = feed.data
    settings = feed.settings
    pipeline = feed.train_pipeline
    remedies = []
    if settings.reference:
        return "loader=auto is faster than loader=reference."
    if not (data.in_memory or data.kind.spatial or settings.cached_side) and data.kind.cacheable:
        side = round(min(feed.shape[1:]) * 8 / 7)  # which leaves room for evaluation's crop
        remedy = f"loader.cache={side}"
        if len(data.labels) * side**2 * 4 > _LARGE_CACHE:
            remedy += " loader.cache_format=jpeg"
        remedies.append(f"{remedy} would shrink the photos once, instead of in every epoch.")
    if settings.cache_format == "jpeg":
        remedies.append("loader.cache_format=raw needs no decoding, but takes eight times the room.")
    for key, step in pipeline.per_image.items():
        if not (batched_form(step) or is_fixed(step) or is_quick(step)):
            remedies.append(f"{key} runs on one image at a time; ++{key}.enabled=false leaves it out.")
            break
    cores = max(1, usable_cores() // feed.world)
    threads_suffice = pipeline.is_threaded and feed.device.type == "cpu"
    if pipeline.is_per_image and int(settings.workers) < cores and not threads_suffice:
        remedies.append(f"loader.workers={cores} would use all of the cores.")
    return " ".join(remedies) or "Fewer aug steps or a smaller image_size would shorten the wait."
