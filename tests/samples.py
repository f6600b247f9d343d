"""Synthetic images, and small files of them in each data set's published format."""

import bz2
import gzip
import io
import pickle
import struct

import numpy as np
import scenes
import scipy.io
from objects import write_arrows
from PIL import Image


def pixels(count, height=32, width=32, channels=3, seed=0):
    """[N, H, W, C] of smooth colour with some noise: every operation changes it visibly."""
    rng = np.random.default_rng(seed)
    coarse = rng.integers(20, 235, (count, 4, 4, 3), np.uint8)
    smooth = np.stack([Image.fromarray(each).resize((width, height), Image.BICUBIC) for each in coarse])
    return (smooth + rng.integers(-12, 12, smooth.shape)).clip(0, 255).astype(np.uint8)[..., :channels].copy()


def labels(count, classes=10):
    return np.arange(count) % classes


def save_image(path, height=32, width=32, seed=0):
    path.parent.mkdir(parents=True, exist_ok=True)
    Image.fromarray(pixels(1, height, width, seed=seed)[0]).save(path)
    return path


def class_folders(root, classes="abc", each=4, photos=False, seed=0):
    for label, name in enumerate(classes):
        for n in range(each):
            size = (150 + 7 * n, 190 - 5 * n) if photos else (16, 16)
            save_image(root / name / f"{name}{n}.{'jpg' if photos else 'png'}", *size, seed=[seed, label, n])
    return root


def idx_bytes(array):
    return (
        struct.pack(f">HBB{array.ndim}I", 0, 8, array.ndim, *array.shape) + array.astype(np.uint8).tobytes()
    )


def write_idx_set(folder, zipped=False):
    folder.mkdir(parents=True, exist_ok=True)
    for prefix, count in (("train", 60), ("t10k", 20)):
        arrays = {"images-idx3": pixels(count, 28, 28, seed=count)[..., 0], "labels-idx1": labels(count)}
        for kind, array in arrays.items():
            content = gzip.compress(idx_bytes(array)) if zipped else idx_bytes(array)
            (folder / f"{prefix}-{kind}-ubyte{'.gz' * zipped}").write_bytes(content)


def write_cifar(root, protocol=2):
    def dump(path, content):
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(pickle.dumps(content, protocol))

    def rows(count, seed):
        return pixels(count, seed=seed).transpose(0, 3, 1, 2).reshape(count, -1)

    ten, hundred = root / "cifar-10-batches-py", root / "cifar-100-python"
    for seed, name in enumerate([*(f"data_batch_{n}" for n in range(1, 6)), "test_batch"]):
        dump(ten / name, {"data": rows(20, seed), "labels": labels(20).tolist()})
    dump(ten / "batches.meta", {"label_names": [f"thing {n}" for n in range(10)]})
    for name, count in (("train", 200), ("test", 30)):
        fine = labels(count, 100)
        dump(
            hundred / name,
            {"data": rows(count, count), "fine_labels": fine.tolist(), "coarse_labels": (fine // 5).tolist()},
        )
    names = {
        "fine_label_names": [f"fine {n}" for n in range(100)],
        "coarse_label_names": [f"coarse {n}" for n in range(20)],
    }
    dump(hundred / "meta", names)


def write_market(root):
    """10 people to train on. 3 others are sought among a distractor and a junk crop, by 3 cameras."""
    people = {
        "bounding_box_train": range(1, 11),
        "query": range(11, 14),
        "bounding_box_test": [-1, 0, 11, 12, 13],
    }
    for seed, (folder, identities) in enumerate(people.items()):
        for identity in identities:
            for shot in range(2 if folder == "query" else 4):
                name = f"{identity:04}" if identity >= 0 else "-1"
                path = root / folder / f"{name}_c{shot % 3 + 1}s1_{shot:06}_01.jpg"
                save_image(path, 32, 16, seed=[seed, identity + 1, shot])
        (root / folder / "Thumbs.db").touch()


def blocks(height, width, classes, seed=0):
    """A mask of a few rectangles."""
    coarse = np.random.default_rng(seed).integers(classes, size=(4, 5), dtype=np.uint8)
    return np.asarray(Image.fromarray(coarse).resize((width, height), Image.NEAREST))


def write_masks(images, masks, count=6, classes=3, size=(36, 44), seed=0):
    masks.mkdir(parents=True, exist_ok=True)
    for n in range(count):
        save_image(images / f"{n}.jpg", *size, seed=[seed, n])
        Image.fromarray(blocks(*size, classes, [seed, n])).save(masks / f"{n}.png")


def write_annotated(root):
    digits = pixels(10, 28, 28, 1)[..., 0]
    for seed, (part, count) in enumerate({"train": 20, "val": 5, "test": 5}.items()):
        write_masks(root / "camvid" / part, root / f"camvid/{part}annot", count, 12, seed=seed)
        scenes.write_digit_scenes(root / "coco", part, count, digits, labels(10), seed)
        write_arrows(root / "arrows", part, count, seed)
        if part != "val":
            scenes.write_crowds(root / "ShanghaiTech/part_A", part, count, seed, sides=(30, 60), most=20)
        if part != "test":
            scenes.write_clevr(root / "CLEVR_v1.0", part, count, seed)


def write_tables(root):
    """Each image's tags say which of its channels are bright, and its numbers how bright two of them are."""
    for name, heading in (("tagged", "id,tags"), ("measured", "id,red,blue")):
        for part, count in (("train", 40), ("test", 12)):
            (root / name / part).mkdir(parents=True)
            lines = [heading]
            for n, levels in enumerate(np.random.default_rng(count).integers(20, 200, (count, 3))):
                noise = np.random.default_rng([count, n]).integers(40, size=(16, 16, 3))
                Image.fromarray(np.uint8(levels + noise)).save(root / name / part / f"{n:03}.png")
                tags = " ".join(np.array(["red", "green", "blue"])[levels > 110])
                lines.append(
                    f"{n:03},{tags}"
                    if name == "tagged"
                    else f"{n:03},{1000 + 10 * levels[0]},{levels[2] / 100}"
                )
            (root / name / f"{part}.csv").write_text("\n".join(lines))


def voc_xml(objects, size=(36, 44)):
    """`objects` are (name, xmin, ymin, xmax, ymax, difficult)."""
    form = (
        "<object><name>{}</name><bndbox><xmin>{}</xmin><ymin>{}</ymin><xmax>{}</xmax><ymax>{}</ymax></bndbox>"
        "<difficult>{}</difficult><part><name>hand</name></part></object>"
    )
    inner = "".join(form.format(*each) for each in objects)
    return "<annotation><size><height>{}</height><width>{}</width></size>{}</annotation>".format(*size, inner)


def write_voc(root):
    write_masks(root / "JPEGImages", root / "SegmentationClass", count=8)
    (root / "Annotations").mkdir()
    for n in range(8):
        (root / f"Annotations/{n}.xml").write_text(
            voc_xml([("dog", 1 + n, 2, 20, 30, 0), ("cat", 25, 5, 40, 15, n % 2)])
        )
    lists = {"train": "01234", "val": "56", "trainval": "0123456", "test": "7", "cat_train": "0"}
    for task in ("Main", "Segmentation"):
        (root / "ImageSets" / task).mkdir(parents=True)
        for name, ids in lists.items():
            (root / f"ImageSets/{task}/{name}.txt").write_text(
                "\n".join(ids[task != "Main" and len(ids) > 2 :])
            )


def write_instances(root, count=12):
    (root / "masks").mkdir(parents=True)
    for n in range(count):
        save_image(root / f"images/{n}.png", 36, 44, seed=n)
        mask = np.zeros((36, 44), np.uint16)
        for each in range(1 + n % 6):
            mask[2 + each : 20, 7 * each : 7 * each + 5] = each + 1
        Image.fromarray(mask).save(root / f"masks/{n}.png")


def write_yolo(root, count=12):
    (root / "labels").mkdir(parents=True)
    (root / "classes.txt").write_text("cat\ndog\n")
    for n in range(count):
        save_image(root / f"images/{n}.jpg", 36, 44, seed=n)
        (root / f"labels/{n}.txt").write_text(f"{n % 2} 0.5 0.5 {0.3 + n / 40} 0.6\n")


def encoded(image, format="PNG"):
    Image.fromarray(image).save(buffer := io.BytesIO(), format)
    return buffer.getvalue()


def write_webdataset(root, shards=2, each=10, part="train", size=16):
    import webdataset

    root.mkdir(parents=True, exist_ok=True)
    images = pixels(shards * each, size, size, seed=len(part))
    for shard in range(shards):
        with (root / f"{part}-{shard:06}.tar").open("wb") as file, webdataset.TarWriter(file) as writer:
            for n in range(shard * each, (shard + 1) * each):
                writer.write(
                    {
                        "__key__": f"s/{n}",
                        "png": images[n],
                        "cls": n % 3,
                        "json": {"age": n / 2, "site": n % 5},
                    }
                )
    return images


def write_hub_set(root, shards=2, each=10, part="train", size=16, labelled=True, group=4):
    import datasets

    images, names = pixels(shards * each, size, size, seed=len(part)), ["zebra", "ant", "moth"]
    features = datasets.Features({"image": datasets.Image(), "label": datasets.ClassLabel(names=names)})
    columns = {
        "image": [{"bytes": encoded(image), "path": None} for image in images],
        "label": labels(len(images), 3) if labelled else [-1] * len(images),
    }
    whole = datasets.Dataset.from_dict(columns, features)
    for shard in range(shards):
        whole.shard(shards, shard).to_parquet(
            root / f"data/{part}-{shard:05}-of-{shards:05}.parquet", batch_size=group
        )
    return images


def write_published(root):
    write_tables(root)
    write_annotated(root)
    write_market(root / "Market-1501-v15.09.15")
    write_idx_set(root / "MNIST/raw")
    write_idx_set(root / "FashionMNIST/raw", zipped=True)
    write_cifar(root)
    (root / "stl10_binary").mkdir()
    (root / "stl10_binary/class_names.txt").write_text("".join(f"kind{n}\n" for n in range(10)))
    pixels(7, 96, 96).transpose(0, 3, 2, 1).tofile(root / "stl10_binary/unlabeled_X.bin")
    for part, count in (("train", 40), ("test", 10)):
        content = {"X": pixels(count, seed=count).transpose(1, 2, 3, 0), "y": labels(count)[:, None] + 1}
        scipy.io.savemat(root / f"{part}_32x32.mat", content)
        pixels(count, 96, 96, seed=count).transpose(0, 3, 2, 1).tofile(root / f"stl10_binary/{part}_X.bin")
        (labels(count) + 1).astype(np.uint8).tofile(root / f"stl10_binary/{part}_y.bin")
        values = pixels(count, 16, 16, 1, seed=count).reshape(count, -1) / 127.5 - 1
        lines = (
            f"{label + 1} " + " ".join(f"{n}:{value:.6f}" for n, value in enumerate(row, 1)) + " \n"
            for label, row in zip(labels(count), values, strict=True)
        )
        (root / f"usps{'.t' * (part == 'test')}.bz2").write_bytes(bz2.compress("".join(lines).encode()))
        for n in range(count):
            save_image(root / f"mnist_m/mnist_m_{part}/{n:08}.png", seed=[count, n])
        (root / f"mnist_m/mnist_m_{part}_labels.txt").write_text(
            "".join(f"{n:08}.png {n % 10}\n" for n in range(count))
        )
    class_folders(root / "notmnist", "ABC")
    (root / "notmnist/A/empty.png").touch()
    for seed, part in enumerate(("ILSVRC2012_img_train", "ILSVRC2012_img_val")):
        class_folders(root / "imagenet" / part, ["n01", "n02"], photos=True, seed=seed)
    for name in ("cub200", "indoor", "stanford40", "dogs"):
        for seed, part in enumerate(("train", "test")):
            class_folders(root / name / part, photos=True, seed=seed)
    for seed, domain in enumerate(("amazon", "webcam")):
        class_folders(root / f"office_caltech/{domain}/images", photos=True, seed=seed)
    for n in range(12):
        save_image(root / f"image_CLEF/i/{n}.jpg", 150, 160 + n, seed=n)
    (root / "image_CLEF/list").mkdir()
    (root / "image_CLEF/list/iList.txt").write_text(
        "".join(f"/data/clef/i/{n}.jpg {n % 3}\n" for n in range(12))
    )
