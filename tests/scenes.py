"""Synthetic scenes in the layouts of COCO, ShanghaiTech and CLEVR.

The tests write a few. `python tests/scenes.py DIR` writes those that the docs' commands read,
and needs MNIST.
"""

import json
import sys
from pathlib import Path

import numpy as np
import scipy.io
from PIL import Image, ImageDraw

COLOURS = {
    "gray": (130, 130, 130),
    "red": (220, 40, 40),
    "blue": (50, 80, 230),
    "green": (40, 160, 40),
    "purple": (150, 50, 200),
    "yellow": (250, 230, 50),
}


def _backdrop(rng, height, width, low, high):
    coarse = Image.fromarray(rng.integers(low, high, (4, 4, 3), np.uint8)).resize(
        (width, height), Image.BICUBIC
    )
    return (np.asarray(coarse) + rng.normal(0, 6, (height, width, 3))).clip(0, 255).astype(np.uint8)


def _saved(picture, path):
    path.parent.mkdir(parents=True, exist_ok=True)
    picture.save(path)


def _dump(content, path):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(json.dumps(content))


def write_digit_scenes(root, part, count, digits, labels, seed):
    """Up to four bright digits of various sizes, apart, on photos of various shapes. Some have none."""
    rng, images, objects = np.random.default_rng(seed), [], []
    for number in range(count):
        height, width = rng.integers(72, 129, 2).tolist()
        picture, taken = (
            Image.fromarray(_backdrop(rng, height, width, 0, 130)),
            np.zeros((height, width), bool),
        )
        for chosen in rng.integers(len(digits), size=rng.integers(5)):
            ink = Image.fromarray(digits[chosen]).resize([int(rng.integers(28, 56))] * 2, Image.BICUBIC)
            ink = ink.crop(ink.point(lambda value: value > 64).getbbox())
            x, y = int(rng.integers(width - ink.width + 1)), int(rng.integers(height - ink.height + 1))
            if not (spot := taken[y : y + ink.height, x : x + ink.width]).any():
                spot[:] = True
                picture.paste(tuple(rng.integers(170, 256, 3).tolist()), (x, y), ink)
                right, bottom = x + ink.width, y + ink.height
                shape = {
                    "bbox": [x, y, *ink.size],
                    "segmentation": [[x, y, right, y, right, bottom, x, bottom]],
                }
                kind = {"category_id": int(labels[chosen]) + 1, "iscrowd": 0, "area": ink.width * ink.height}
                objects.append({"id": len(objects) + 1, "image_id": number, **shape, **kind})
        _saved(picture, root / part / f"{number}.png")
        images.append({"id": number, "file_name": f"{number}.png", "height": height, "width": width})
    categories = [{"id": digit + 1, "name": str(digit)} for digit in range(10)]
    content = {"info": {}, "images": images, "annotations": objects, "categories": categories}
    _dump(content, root / f"annotations/instances_{part}.json")


def write_crowds(root, part, count, seed, sides=(100, 256), most=150):
    """Round heads, in clusters and larger towards the bottom, among square clutter that is not counted."""
    rng = np.random.default_rng(seed)
    for number in range(1, count + 1):
        height, width = rng.integers(*sides, 2).tolist()
        picture = Image.fromarray(_backdrop(rng, height, width, 90, 230))
        pen, people = ImageDraw.Draw(picture), int(rng.integers(most))
        for x, y in rng.uniform(0, (width, height), (rng.integers(most // 3), 2)):
            pen.rectangle((x, y, x + 6, y + 6), tuple(rng.integers(0, 120, 3).tolist()))
        centres = rng.uniform(0, (width, height), (4, 2))[rng.integers(4, size=people)]
        heads = (centres + rng.normal(0, max(width, height) / 6, (people, 2))) % (width - 1, height - 1)
        for x, y in heads[np.argsort(heads[:, 1])]:
            reach = 2 + 2.5 * y / height
            pen.ellipse(
                (x - reach, y - reach, x + reach, y + reach), tuple(rng.integers(0, 120, 3).tolist()), "tan"
            )
        _saved(picture, root / f"{part}_data/images/IMG_{number}.jpg")
        info = np.empty((1, 1), object)
        info[0, 0] = {"location": heads, "number": people}
        (root / f"{part}_data/ground-truth").mkdir(exist_ok=True)
        scipy.io.savemat(root / f"{part}_data/ground-truth/GT_IMG_{number}.mat", {"image_info": info})


def write_clevr(root, part, count, seed):
    """Three to five squares ("cubes") and discs ("spheres") of different colours, with five questions."""
    rng, scenes, questions = np.random.default_rng(seed), [], []
    for number in range(count):
        name, things = f"CLEVR_{part}_{number:06}.png", []
        picture = Image.fromarray(_backdrop(rng, 64, 64, 10, 50)).convert("RGBA")
        pen = ImageDraw.Draw(picture)
        for colour, cell in zip(
            rng.permutation(list(COLOURS)), rng.permutation(9)[: rng.integers(3, 6)], strict=False
        ):
            x, y = (np.array(divmod(cell, 3)) * 20 + 12 + rng.integers(-2, 3, 2)).tolist()
            shape, size = str(rng.choice(["cube", "sphere"])), str(rng.choice(["small", "large"]))
            reach = 4 if size == "small" else 7
            draw = pen.rectangle if shape == "cube" else pen.ellipse
            draw((x - reach, y - reach, x + reach, y + reach), COLOURS[colour])
            looks = {"color": str(colour), "shape": shape, "size": size, "material": "rubber"}
            things.append({**looks, "3d_coords": [x / 10 - 3.2, y / 10 - 3.2, reach / 10]})
        _saved(picture, root / "images" / part / name)
        scenes.append({"image_filename": name, "objects": things})
        questions += [
            {"image_filename": name, "question": text, "answer": answer, "program": [{"function": function}]}
            for function, text, answer in _questions(things, rng)
        ]
    _dump({"scenes": scenes}, root / f"scenes/CLEVR_{part}_scenes.json")
    _dump({"questions": questions}, root / f"questions/CLEVR_{part}_questions.json")


def _questions(things, rng):
    first, second = things[:2]
    colour, shape, trait = (
        rng.choice(list(COLOURS)),
        rng.choice(["cube", "sphere"]),
        rng.choice(["shape", "size"]),
    )
    large = sum(each["size"] == "large" for each in things)
    asked = [
        ("exist", f"Is there a {colour} thing?", any(each["color"] == colour for each in things)),
        ("count", f"How many {shape}s are there?", str(sum(each["shape"] == shape for each in things))),
        (f"query_{trait}", f"What {trait} is the {first['color']} thing?", first[trait]),
        ("greater_than", "Are there more large things than small things?", 2 * large > len(things)),
        (
            "equal_size",
            f"Is the {first['color']} thing the same size as the {second['color']} thing?",
            first["size"] == second["size"],
        ),
    ]
    return [
        (function, text, {True: "yes", False: "no"}.get(answer, answer)) for function, text, answer in asked
    ]


if __name__ == "__main__":
    from running import setup_of

    top, mnist = Path(sys.argv[1]), setup_of("dataset=mnist").feed.data
    for seed, (part, count) in enumerate({"train": 4000, "val": 200, "test": 500}.items()):
        rows = mnist.rows(part)  # so that no digit is in two parts
        write_digit_scenes(
            top / "digits", part, count, mnist.images.array[rows, ..., 0], mnist.labels[rows], seed
        )
    for seed, (part, count) in enumerate({"train": 300, "test": 150}.items()):
        write_crowds(top / "crowds", part, count, seed)
    for seed, (part, count) in enumerate({"train": 6000, "val": 600}.items()):
        write_clevr(top / "shapes", part, count, seed)
