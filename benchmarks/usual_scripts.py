"""What people would write in place of each command. `python usual_scripts.py NAME ARGUMENTS…` runs one.

Each imports only what it needs, as its own file would.
"""

import csv
import json
import sys
from pathlib import Path

MODEL, CLASSES, WORKERS, BATCH_SIZE = "resnet18.a1_in1k", 5, 2, 32


def _loader(folder: str, transform: object, shuffle: bool = False) -> object:
    from torch.utils.data import DataLoader
    from torchvision.datasets import ImageFolder

    return DataLoader(ImageFolder(folder, transform), BATCH_SIZE, shuffle, num_workers=WORKERS)


def _model(name: str = MODEL, classes: int = CLASSES, **settings: object) -> tuple:
    import timm

    model = timm.create_model(name, pretrained=True, num_classes=classes, **settings).eval()
    config = timm.data.resolve_model_data_config(model)
    size = {"input_size": (3, settings["img_size"], settings["img_size"])} if settings else {}
    return model, timm.data.create_transform(**config | size)


def _outputs(folder: str, model: object, transform: object) -> tuple:
    import torch

    loader = _loader(folder, transform)
    with torch.inference_mode():
        return torch.cat([model(images) for images, _ in loader]), loader.dataset


def stats(folder: str) -> None:
    from torch.utils.data import DataLoader
    from torchvision import datasets, transforms

    dataset = datasets.ImageFolder(folder, transforms.ToTensor())
    sums = squares = count = 0
    for image, _ in DataLoader(dataset, None, num_workers=WORKERS):
        sums, squares = sums + image.sum((1, 2)), squares + image.square().sum((1, 2))
        count += image[0].numel()
    print(sums / count, (squares / count - (sums / count) ** 2).sqrt())


def preview(folder: str, out: str) -> None:
    from torchvision import transforms, utils

    steps = [transforms.RandomResizedCrop(224), transforms.RandomHorizontalFlip(), transforms.ToTensor()]
    utils.save_image(next(iter(_loader(folder, transforms.Compose(steps), shuffle=True)))[0], out)


def start(folder: str) -> None:
    import timm
    import torch

    model, _ = _model()
    optimizer = torch.optim.AdamW(model.train().parameters())
    images, labels = next(iter(_loader(folder, timm.data.create_transform(224, True), shuffle=True)))
    torch.nn.functional.cross_entropy(model(images), labels).backward()
    optimizer.step()


def evaluate(folder: str) -> None:
    logits, dataset = _outputs(folder, *_model())
    print((logits.argmax(1).numpy() == dataset.targets).mean())


def predict(folder: str, out: str) -> None:
    logits, dataset = _outputs(folder, *_model())
    confidences, labels = logits.softmax(1).max(1)
    with Path(out).open("w", newline="") as file:
        csv.writer(file).writerows(zip(dataset.samples, labels.tolist(), confidences.tolist(), strict=True))


def embed(folder: str, out: str) -> None:
    import numpy as np

    np.save(out, _outputs(folder, *_model(classes=0))[0].numpy())


def explain(folder: str, out: str) -> None:
    """Grad-CAM, drawn over each original."""
    import torch
    from matplotlib import colormaps
    from PIL import Image

    model, transform = _model()
    Path(out).mkdir(exist_ok=True)
    for file in Path(folder).glob("*/*"):
        photo = Image.open(file).convert("RGB")
        maps = model.forward_features(transform(photo)[None])
        (gradient,) = torch.autograd.grad(model.forward_head(maps).max(), maps)
        heat = (gradient.mean((2, 3), keepdim=True) * maps).sum(1, keepdim=True).relu().detach()
        heat = torch.nn.functional.interpolate(heat / (heat.max() + 1e-8), photo.size[::-1], mode="bilinear")
        colours = Image.fromarray(colormaps["turbo"](heat[0, 0].numpy(), bytes=True)[..., :3])
        Image.blend(photo, colours, 0.5).save(Path(out, f"{file.stem}.png"))


def audit(folder: str, out: str) -> None:
    """cleanlab's checks of labels, outliers and duplicates, on DINOv2's features."""
    from cleanlab import Datalab

    features, dataset = _outputs(folder, *_model("vit_small_patch14_dinov2.lvd142m", 0, img_size=168))
    lab = Datalab({"label": dataset.targets}, label_name="label", verbosity=0)
    lab.find_issues(features=features.numpy())
    lab.get_issues().to_csv(out)


def export(name: str, out: str) -> None:
    import onnxruntime
    import torch

    model, _ = _model(name)
    images = torch.randn(2, 3, 224, 224)
    torch.onnx.export(model, (images,), out, input_names=["images"], dynamic_shapes=[{0: "N"}], verbose=False)
    (found,) = onnxruntime.InferenceSession(out).run(None, {"images": images.numpy()})
    torch.testing.assert_close(torch.from_numpy(found), model(images), atol=1e-3, rtol=1e-3)


def report(folder: str, out: str) -> None:
    import matplotlib
    import pandas as pd

    matplotlib.use("agg")
    runs = [
        json.loads(file.read_text())["metrics"]
        | json.loads(file.with_name("provenance.json").read_text())["settings"]
        for file in Path(folder).glob("*/result.json")
    ]
    table = pd.DataFrame(runs).groupby(["optimizer.lr", "optimizer.weight_decay"])["test/top1"]
    figures = table.agg(["mean", "sem"])
    figures.to_html(f"{out}.html")
    figures.plot(y="mean", yerr="sem").figure.savefig(f"{out}.png")


if __name__ == "__main__":
    globals()[sys.argv[1]](*sys.argv[2:])
