"""Pictures of what a model is fed."""

from dataclasses import replace

from PIL import Image

from visionrig.data.feed import Feed
from visionrig.data.order import fixed
from visionrig.runs.pictures import contact_sheet

_SAMPLES, _ORIGINALS, _DRAWS = 32, 8, 6


def samples(feed: Feed) -> Image.Image:
    batch = next(_alone(feed, _SAMPLES).training().batches(0, 1))
    captions = [feed.data.classes[label] for label in feed.data.labels[batch.rows]]
    return contact_sheet(feed.pictures(batch), captions, title="Training images, as the model sees them")


def preview(feed: Feed) -> Image.Image:
    """A row for each of a few images: the original, several epochs' draws, and the eval view."""
    feed, data = _alone(feed, _ORIGINALS), feed.data
    rows = next(feed.training().batches(0, 1)).rows[:_ORIGINALS]
    drawn = replace(feed.training(rows), order=fixed).batches(0, _DRAWS)
    views = [*map(feed.pictures, drawn), feed.pictures(next(feed.evaluation(rows).batches()))]
    titles = [*(f"train, epoch {epoch + 1}" for epoch in range(_DRAWS)), "eval"]
    images, captions = [], []
    for number, row in enumerate(rows):
        images += [data.thumbnail(row), *(view[number] for view in views)]
        captions += [
            f"{data.classes[data.labels[row]]}\n" + "{} × {}".format(*data.images.sizes[row]),
            *titles,
        ]
    title = "Each row: the original with its label, what training sees, and what evaluation sees"
    return contact_sheet(images, captions, columns=len(views) + 1, title=title)


def _alone(feed: Feed, batch_size: int) -> Feed:
    settings = replace(feed.settings, batch_size=batch_size, eval_batch_size=batch_size, workers=0)
    return replace(feed, settings=settings, rank=0, world=1)
