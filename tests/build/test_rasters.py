"""Deep images and bands, from their files to the model."""

import json
import signal
from pathlib import Path

import numpy as np
import pydicom
import pytest
import samples
import tifffile
import torch
from running import (
    BRIEF,
    OFFLINE,
    TINY,
    cli,
    outcome,
    refusal,
    result,
    setup_of,
    signal_in_step,
    stored_config,
)

import visionrig
from visionrig.data.stores.rasters import find_range
from visionrig.data_override import for_training
from visionrig.errors import Interrupted
from visionrig.inference.scoring import evaluate
from visionrig.lifecycle.stored_run import StoredRun

FOLDER = [*TINY, "dataset=folder", "dataset.root=set", "loader.workers=0"]


def raster(seed, bands=6, size=(28, 28)):
    """Noise, of another scale in each band. Odd seeds have a faint square in the last."""
    values = np.random.default_rng(seed).normal(1000, 20, (*size, bands))
    values[6:20, 6:20, -1] += 30 * (seed % 2)
    return np.uint16(values * np.arange(1, bands + 1))


def write_rasters(count=24, bands=6, suffix="tif"):
    for n in range(count):
        (folder := Path("set", "ab"[n % 2])).mkdir(parents=True, exist_ok=True)
        if suffix == "npy":
            np.save(folder / f"{n}.npy", raster(n, bands))
        else:
            tifffile.imwrite(
                folder / f"{n}.tif", raster(n, bands).transpose(2, 0, 1).squeeze(), photometric="minisblack"
            )


def first_batch(feed, rows):
    return next(feed.evaluation(np.array(rows)).batches())


@pytest.mark.parametrize("flaw", [65535, -9999, 0, np.nan, np.inf, "hot pixels"])
def test_the_range_passes_over_hot_pixels_and_values_for_no_data(flaw):
    clean = np.random.default_rng(0).uniform(1000, 1200, (100, 100, 1))
    flawed = clean.copy()
    if flaw == "hot pixels":
        flawed[0, :20, 0] = np.linspace(3000, 60000, 20)
    else:
        flawed[:40] = flaw
    np.testing.assert_allclose(find_range([flawed]), [[1000, 1200]], atol=1)


def test_the_range_is_of_the_training_images_and_keeps_more_than_eight_bits():
    write_rasters(bands=1)
    before = setup_of(*FOLDER, "split.copies=keep", "norm=none")
    data = before.feed.data
    ((black, white),) = before.config.dataset.value_range
    row = data.rows("val")[0]
    tifffile.imwrite(Path("set", data.name(row)), np.arange(700, 1484, dtype="u2").reshape(28, 28))
    after = setup_of(*FOLDER, "split.copies=keep", "norm=none")
    assert after.config.dataset.value_range == [[black, white]] and 900 < black < white < 1150
    expected = ((torch.arange(700, 1484) - black) / (white - black)).clamp(0, 1)
    torch.testing.assert_close(first_batch(after.feed, [row]).images.flatten(), expected)

    wide = setup_of(*FOLDER, "dataset.value_range=[0,65535]", "split.copies=keep", "norm=none").feed
    viewed = setup_of(*FOLDER, "dataset.value_range=null", "split.copies=keep", "norm=none").feed
    assert [len(first_batch(feed, [row]).images.unique()) for feed in (wide, viewed)] == [784, 4]
    assert len({feed.fingerprint for feed in (after.feed, wide, viewed)}) == 3


@pytest.mark.slow
@pytest.mark.parametrize(("suffix", "more"), [("tif", "aug=pad_rotate"), ("npy", "dataset.bands=[6,2]")])
def test_a_run_of_bands_resumes_and_is_used(suffix, more, monkeypatch):
    write_rasters(suffix=suffix)
    settings = [*FOLDER, more, "loader.batch_size=8"]
    straight = visionrig.run(settings).dir
    with monkeypatch.context() as patch, pytest.raises(Interrupted):
        signal_in_step(patch, 2, signal.SIGTERM)
        visionrig.run([*settings, "name=cut"])
    cli("resume", "outputs/cut")
    assert outcome("outputs/cut") == outcome(straight)
    assert evaluate(StoredRun.open(straight, False), []) == pytest.approx(result(straight)["metrics"])

    model, expected = (
        visionrig.load(straight, device="cpu"),
        first_batch(setup_of(*settings).feed, [0]).images[0],
    )
    for image in (f"set/a/0.{suffix}", raster(0), torch.tensor(raster(0).astype("f4")).permute(2, 0, 1)):
        torch.testing.assert_close(model.preprocess(image), expected)
    good, bad = model.predict([raster(0), samples.save_image(Path("photo.png"))])
    assert "label" in good and "it has 3 bands" in bad["error"]
    cli("export", straight, "--format", "pt2", "--out", "model.pt2")
    with stored_config(straight) as tree:
        assert (
            json.loads(Path("model.pt2.json").read_text())["input"]["value_range"]
            == tree["dataset"]["value_range"]
        )
    cli("explain", straight, f"set/a/0.{suffix}")
    cli("preview", *settings)
    cli("stats", *settings)


def test_bands_are_picked_and_ordered_also_among_a_photos():
    samples.class_folders(Path("set"))
    plain, picked = (setup_of(*FOLDER, "norm=none", *more).feed for more in ([], ["dataset.bands=[3,1]"]))
    torch.testing.assert_close(first_batch(picked, [0]).images, first_batch(plain, [0]).images[:, [2, 0]])


@pytest.mark.slow
@pytest.mark.parametrize("source", ["files", "arrays", "a dataset"])
def test_a_class_that_shows_only_in_a_sixth_band_is_learnt(source):
    rasters = np.stack([raster(n) for n in range(80)])
    if source == "files":
        write_rasters(80)
    np.savez("set.npz", x_train=rasters, y_train=np.arange(80) % 2)
    if source == "a dataset":
        chosen = ["experiment=vit_labels", "dataset=torchvision", "dataset.source._target_=plugins.rasters"]
    else:
        chosen = ["data=set" if source == "files" else "data=set.npz"]
    run = visionrig.run([*chosen, "image_size=28", "split.size=0.4"])
    assert run.metrics["val/top1"] == 1


@pytest.mark.slow
@pytest.mark.parametrize(
    "more",
    [
        "task=segmentation aug=[mosaic,flip] ~aug.train.jitter",
        "task=segmentation model=torchvision_segmenter model.pretrained=false",
        "task=instances",
        f"task=detection model=fcos {' '.join(OFFLINE)}",
        "task=counting",
    ],
)
def test_annotated_tasks_take_bands(more):
    samples.write_instances(Path("set"))
    for n, file in enumerate(Path("set/images").iterdir()):
        file.unlink()
        np.save(file.with_suffix(".npy"), raster(n, size=(36, 44)))
    run = visionrig.run(
        [
            "data=set",
            "dataset=instance_masks",
            *more.split(),
            *BRIEF.split(),
            "image_size=64",
            "trainer.max_steps=2",
        ]
    )
    assert result(run.dir)["input"]["train"][0] == 6
    assert "error" not in visionrig.load(run.dir).predict("set/images/0.npy")[0]


def test_a_fill_is_in_bytes_for_floats_too():
    write_rasters()
    feed = setup_of(*FOLDER, "aug=letterbox", "image_size=[28,40]", "norm=none").feed
    assert first_batch(feed, [0]).images[0, :, 0, 0].tolist() == pytest.approx([128 / 255] * 6)
    feed = setup_of(*FOLDER, "aug=pad_to_32", "aug.train.pad.fill=51", "image_size=32", "norm=none").feed
    assert next(feed.training().batches()).images[0, :, 0, 0].tolist() == pytest.approx([0.2] * 6)


@pytest.mark.parametrize(
    ("setting", "message"),
    [
        ("aug=pad_jitter", "works on grey or RGB, and these images have 6 bands"),
        ("aug=randaugment", "works on grey or RGB"),
        ("channels=3", "Choose with dataset.bands"),
        ("dataset.bands=[7]", "names band 7"),
        ("dataset.value_range=[[0,1],[0,2]]", "is for 2 bands"),
        ("loader.cache=16", "is for plain photos"),
    ],
)
def test_what_does_not_fit_is_refused(setting, message):
    write_rasters()
    assert message in refusal("train", *FOLDER, setting)


def test_an_image_with_other_bands_is_named():
    write_rasters()
    tifffile.imwrite("set/a/odd.tif", raster(0, 5).transpose(2, 0, 1), photometric="minisblack")
    assert "odd.tif (5)" in refusal("train", *FOLDER)


def test_a_few_deep_images_leave_photos_as_they_are_and_no_file_vanishes_in_silence(printed):
    samples.class_folders(Path("set"))
    tifffile.imwrite("set/a/deep.tif", raster(0, 1)[..., 0])
    Path("set/b/volume.nii.gz").write_bytes(b"")
    assert setup_of(*FOLDER).config.dataset.value_range is None
    out = printed()
    assert "deep.tif" in out and "volume.nii.gz" in out


@pytest.mark.slow
def test_a_patient_stays_in_one_part_and_out_of_the_runs_folder():
    scan = pydicom.dcmread(Path(pydicom.__file__).parent / "data/test_files/CT_small.dcm")
    for n in range(60):
        scan.PatientID, scan.PatientName = f"secret-{n // 4}", "Secret^Name"
        scan.PixelData = raster(n, 1, (128, 128)).tobytes()
        (folder := Path("set", "ab"[n % 2])).mkdir(parents=True, exist_ok=True)
        scan.save_as(folder / (f"{n}.dcm" if n % 3 else f"{n}"))
    settings = for_training(["data=set", "image_size=28", "split.test_size=0.2", "trainer.epochs=1"], (), "")
    data = setup_of(*settings).feed.data
    patients = [{int(Path(data.name(row)).stem) // 4 for row in data.rows(part)} for part in data.counts]
    assert sum(data.counts.values()) == 60 and all(patients) and sum(map(len, patients)) == 15
    folder = visionrig.run(settings).dir
    assert not any(b"secret" in file.read_bytes().lower() for file in folder.rglob("*") if file.is_file())


def test_floats_that_are_pictures_stay_on_the_path_of_bytes():
    pixels = samples.pixels(30)
    for name, array in (("bytes", pixels), ("floats", pixels / 255), ("faint", 0.5 + pixels / 9000)):
        np.savez(name, x_train=array, y_train=samples.labels(30, 3))
        data = setup_of(*TINY, "dataset=arrays", f"dataset.root={name}.npz").feed.data
        assert data.has_rasters if name == "faint" else (data.images.array == pixels).all()


def test_small_bright_spots_are_within_the_range():
    image = np.random.default_rng(0).normal(100, 5, (256, 256, 1))
    for number, value in enumerate(np.linspace(500, 4000, 8)):
        image[20 * number + 1 : 20 * number + 5, 7:11] = value
    assert find_range([image])[0][1] >= 3500


def test_a_rare_class_of_patients_is_validated():
    scan = pydicom.dcmread(Path(pydicom.__file__).parent / "data/test_files/CT_small.dcm")
    for n in range(20):
        scan.PatientID, scan.PixelData = str(n), raster(n, 1, (128, 128)).tobytes()
        (folder := Path("set", "ill" if n < 4 else "healthy")).mkdir(parents=True, exist_ok=True)
        scan.save_as(folder / f"{n}.dcm")
    for seed in range(4):
        data = setup_of(*FOLDER, "split=holdout", "split.size=5", f"split.seed={seed}").feed.data
        assert data.labels[data.rows("val")].sum() == 1


@pytest.mark.slow
def test_a_run_goes_on_with_the_bands_and_the_range_that_its_weights_know():
    write_rasters(bands=3)
    first = visionrig.run([*FOLDER, "dataset.bands=[3,1]"]).dir
    known = StoredRun.open(first, trust_code=False).config.dataset
    for factor, is_kept in ((0.99, True), (10, False)):
        for file in Path("set").rglob("*.tif"):
            tifffile.imwrite(file, np.uint16(tifffile.imread(file) * factor), photometric="minisblack")
        dataset = setup_of(*FOLDER, f"init_from={first}").config.dataset
        assert dataset.bands == [3, 1] and (dataset.value_range == known.value_range) == is_kept


def test_deep_arrays_with_a_given_range_have_the_fingerprint_of_their_bytes():
    values = np.stack([raster(n, 1) for n in range(20)])
    np.savez("deep.npz", x_train=values, y_train=np.arange(20) % 2)
    np.savez("bytes.npz", x_train=np.rint(values / 8).astype("u1"), y_train=np.arange(20) % 2)
    deep, plain = (
        setup_of(*TINY, "dataset=arrays", "split.copies=keep", *more).feed
        for more in (["dataset.root=deep.npz", "dataset.value_range=[0,2040]"], ["dataset.root=bytes.npz"])
    )
    assert deep.fingerprint == plain.fingerprint


def test_deep_grey_images_with_a_given_range_can_be_cached():
    write_rasters(bands=1)
    feed = setup_of(*FOLDER, "dataset.value_range=[0,2040]", "loader.cache=28", "norm=none").feed
    expected = tifffile.imread(Path("set", feed.data.name(0))) / 2040
    np.testing.assert_allclose(first_batch(feed, [0]).images[0, 0], expected, atol=0.002)


def test_a_range_for_bytes_is_said_to_have_no_effect(printed):
    np.savez("set.npz", x_train=samples.pixels(20), y_train=np.arange(20) % 2)
    setup_of(*TINY, "dataset=arrays", "dataset.root=set.npz", "dataset.value_range=[0,60]")
    assert "value_range has no effect" in printed()
