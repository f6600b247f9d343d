import csv
import shutil
from pathlib import Path
from threading import current_thread, main_thread

import numpy as np
import pytest
import samples
import torch
from PIL import Image
from pretending import pretended
from running import TINY, cli, refusal

import visionrig


@pytest.mark.slow
@pytest.mark.parametrize(
    ("photos", "settings"),
    [
        (False, ["aug=pad_crop"]),
        (False, ["image_size=24", "interpolation=bicubic", "channels=1"]),
        (True, ["aug=imagenet", "image_size=24"]),
        (True, ["aug=resize_crop", "image_size=24", "loader.cache=40", "norm=bgr255"]),
        (True, ["aug=imagenet", "image_size=24", "loader.cache=40", "loader.cache_format=jpeg"]),
    ],
)
def test_predict_sees_the_very_test_images_and_reproduces_the_score(photos, settings, tmp_path):
    for seed, part in enumerate(("train", "test")):
        samples.class_folders(tmp_path / "set" / part, each=7, photos=photos, seed=seed)
    config = [*TINY, "dataset=folder", "dataset.root=set", "loader.workers=0", *settings]
    run = visionrig.run(config)
    expected = torch.cat([images for images, _ in visionrig.loaders(config).test])
    (tmp_path / "set/test").rename("new")
    shutil.rmtree("set")
    model = visionrig.load(run.dir)
    assert torch.equal(
        torch.stack([model.preprocess(path) for path in sorted(Path("new").glob("*/*"))]), expected
    )
    cli("predict", run.dir, "new", "--out", "labels.csv")
    rows = list(csv.DictReader(Path("labels.csv").read_text().splitlines()))
    assert list(rows[0])[:5] == ["path", "label", "confidence", "label_2", "confidence_2"]
    assert (
        np.mean([Path(row["path"]).parent.name == row["label"] for row in rows]) == run.metrics["test/top1"]
    )


def test_any_kind_of_input_is_taken_and_a_bad_file_stops_no_other(reference, tmp_path, capsys):
    folder = reference("classification")
    model, pixels = visionrig.load(folder), samples.pixels(1, 50, 70)[0]
    good = samples.save_image(tmp_path / "good.png", 50, 70)
    (tmp_path / "bad.png").write_text("x")
    rows = model.predict(
        [good, Image.open(good), pixels, torch.from_numpy(pixels).permute(2, 0, 1), "bad.png"], top_k=1
    )
    assert len({(row["label"], row["confidence"]) for row in rows[:4]}) == 1
    assert rows[4] == {"path": "bad.png", "error": "it is damaged, or not in a supported image format"}
    capsys.readouterr()
    message = refusal("predict", folder, "bad.png", "missing.png", "good.png")
    assert "bad.png: it is damaged" in message
    assert "missing.png: No such file" in message
    assert capsys.readouterr().out.splitlines()[1].startswith(f"good.png,{rows[0]['label']},")


def test_a_tensor_may_lie_on_a_device_need_gradients_or_have_half_precision(reference):
    model = visionrig.load(reference("classification"), device="cpu")
    image = torch.from_numpy(samples.pixels(1)[0]).permute(2, 0, 1) / 255
    expected = model.predict(image)
    assert model.predict(image.clone().requires_grad_()) == model.predict(image.half()) == expected
    assert model.predict(image.bfloat16()[None])[0]["label"] == expected[0]["label"]
    with pretended("cuda") as accelerator:
        assert model.predict(image.to("cuda")) == expected
    assert not accelerator.faults


def test_images_in_an_archive_are_predicted_under_their_names_there():
    model = visionrig.load(Path(__file__).parents[1] / "fixtures/run_format_2", trust_code=True)
    samples.class_folders(Path("top"), ["cat"], photos=True)
    shutil.make_archive("set", "zip", ".", "top")
    expected = [row | {"path": str(Path("set.zip", row["path"]))} for row in model.predict("top")]
    assert model.predict("set.zip") == model.predict("set.zip/top/cat") == expected != []
    Path("broken.zip").write_text("no")
    shutil.copy(min(Path("top/cat").iterdir()), "~1.jpg")
    assert ["error" in row for row in model.predict(["broken.zip", "top"])][:2] == [True, False]
    assert "~1.jpg" in {Path(row["path"]).name for row in model.predict(".") if "label" in row}


def test_threads_change_no_answer_and_leave_the_generators_as_they_were(reference, monkeypatch):
    for number in range(6):
        samples.save_image(Path(f"new/{number}.jpg"), 40 + 30 * number, 90, seed=number)
    Path("new/cut.jpg").write_bytes(Path("new/5.jpg").read_bytes()[:900])
    model = visionrig.load(reference("classification"), device="cpu")
    alone = model.predict("new")
    assert "truncated" in alone[-1]["error"]
    monkeypatch.setattr(torch, "get_num_threads", lambda: 1 + 2 * (current_thread() is main_thread()))
    monkeypatch.setattr(torch, "set_num_threads", lambda _: None)
    state = torch.get_rng_state()
    assert model.predict("new") == alone
    assert torch.equal(torch.get_rng_state(), state)
