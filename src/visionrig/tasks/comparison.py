"""A few scored images, each beside what the model made of it."""

from collections.abc import Callable

from PIL import Image

from visionrig.data.batch import Batch
from visionrig.data.loader import Loader
from visionrig.runs.pictures import contact_sheet
from visionrig.tasks.drawing import CELL, drawn

_SHOWN = 8


def truth_and_guess(
    loader: Loader, guess: Callable[[Batch, Image.Image], tuple[Image.Image, str]]
) -> Image.Image:
    """`guess` gets a batch of one image and its original, and gives a picture and its caption."""
    data, images, captions = loader.data, [], []
    for row in loader.some_rows(_SHOWN):
        batch, original = next(loader.only(row[None]).batches()), data.images.open(row)
        picture, caption = guess(batch, original)
        images += [drawn(original, batch.targets[0], data.classes, CELL), picture]
        captions += [data.caption(row), caption]
    return contact_sheet(images, captions, columns=4, title="In pairs: the truth, and the model", cell=CELL)
