"""Pictures of what a model is fed."""

from dataclasses import replace

from PIL import Image

from visionrig.data.loading.feed import Feed
from visionrig.data.loading.loader import Loader
from visionrig.viz.sheets import LARGE_CELL, SHEET_WIDTH, SMALL_CELL, contact_sheet, stack_sheets

_SAMPLES, _ORIGINALS = 32, 8


def samples(feed: Feed) -> Image.Image:
    """Some training images of each set."""
    sheets = []
    for name, set_feed in _feeds_by_name(feed).items():
        cell = _cell(set_feed)
        loader = set_feed.training()
        rows = loader.some_rows(_SAMPLES // (4 if name or cell == LARGE_CELL else 1))
        captions = list(map(set_feed.data.caption, rows))
        title = f"Training images{name}, as the model sees them"
        sheets.append(contact_sheet(_pictures(loader.only(rows)), captions, SHEET_WIDTH // cell, title, cell))
    return stack_sheets(sheets)


def preview(feed: Feed) -> Image.Image:
    """A row for each of a few images: the original, several epochs' draws of each view, and the eval view."""
    feeds = _feeds_by_name(feed)
    count = max(2, _ORIGINALS // len(feeds))
    return stack_sheets([_preview(set_feed, name, count) for name, set_feed in feeds.items()])


def _preview(feed: Feed, name: str, count: int) -> Image.Image:
    rows = feed.training().some_rows(count)
    loader = feed.training().only(rows)
    views = {view: loader.as_view(view, steps) for view, steps in feed.train_views.items()}
    views = {"train": loader, **views}
    columns = {}
    for view, view_loader in views.items():
        for epoch in range(max(1, (SHEET_WIDTH // _cell(feed) - 2) // len(views))):
            columns[f"{view}, epoch {epoch + 1}"] = _pictures(view_loader, epoch)
    columns["eval"] = _pictures(replace(loader, pipeline=feed.eval_pipeline))
    data = feed.data
    images = []
    captions = []
    for number, row in enumerate(rows):
        images += [data.kind.picture(data, row, LARGE_CELL), *(column[number] for column in columns.values())]
        captions += [data.caption(row) + "\n{} × {}".format(*data.images.sizes[row]), *columns]
    title = f"Each row{name}: the original, what training sees, and what evaluation sees"
    return contact_sheet(images, captions, len(columns) + 1, title, _cell(feed))


def _feeds_by_name(feed: Feed) -> dict[str, Feed]:
    return {"": feed.as_learnt} | {f" of sets.{name}": other for name, other in feed.sets.items()}


def _pictures(loader: Loader, epoch: int = 0) -> list[Image.Image]:
    batch = next(loader.batches(epoch))
    if not batch.placements:
        return batch.pictures()
    return [
        target.drawn(picture.crop((0, 0, *place.shape[::-1])), loader.data.classes, LARGE_CELL)
        for picture, target, place in zip(batch.pictures(), batch.targets, batch.placements, strict=True)
    ]


def _cell(feed: Feed) -> int:
    return LARGE_CELL if feed.data.kind.needs_room else SMALL_CELL
