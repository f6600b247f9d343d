"""`data=PATH`, on small sets in the layouts that the usual tools export."""

import json
import re
import shlex
import shutil
from pathlib import Path

import pytest
import samples
from PIL import Image
from running import OFFLINE, TINY, cli, refusal, result, setup_of

import visionrig
from visionrig.build.dataset import read_whole
from visionrig.config.request import compose
from visionrig.config.stored import read_config
from visionrig.data.targets.kind import TASK_FOR
from visionrig.data_override import for_training
from visionrig.runs.folder import RunFolder

QUICK = TINY[1:]
BOX, XML = "0 .5 .5 .2 .2", samples.voc_xml([("cat", 2, 2, 20, 20, 0)], (150, 160))


def coco(name):
    annotations = [
        {"image_id": 0, "category_id": 0, "bbox": [1, 1, 9, 9], "segmentation": [[1, 1, 9, 1, 9, 9]]}
    ]
    images = [{"id": 0, "file_name": name}]
    return json.dumps(
        {"images": images, "categories": [{"id": 0, "name": "cat"}], "annotations": annotations}
    )


def write(files):
    """A file without text is a photo, or a mask if its path says so."""
    for seed, entry in enumerate(files):
        name, text = entry if isinstance(entry, tuple) else (entry, None)
        (path := Path("set", name)).parent.mkdir(parents=True, exist_ok=True)
        if text is not None:
            path.write_text(text)
        elif "mask" in name or "SegmentationClass" in name:
            Image.fromarray(samples.blocks(150, 160, 2)).save(path)
        else:
            samples.save_image(path, 150, 160, seed)


LAYOUTS = {
    "class folders in a wrapper": (["pets/cat/a.jpg", "pets/dog/b.jpg"], "folder", "labels"),
    "Kaggle's doubled parts": (
        [
            "seg_train/seg_train/cat/a.jpg",
            "seg_train/seg_train/dog/b.jpg",
            "seg_test/seg_test/cat/c.jpg",
            "seg_pred/d.jpg",
        ],
        "folder",
        "labels",
    ),
    "Kaggle's competition": (
        [
            *("train_images/a.jpg", "train_images/b.jpg", "test_images/c.jpg"),
            *(("train.csv", "id_code,diagnosis\na,x\nb,y"), ("test.csv", "id_code\nc")),
            ("sample_submission.csv", "id_code,diagnosis\nc,x"),
        ],
        "list",
        "labels",
    ),
    "images and masks with endings of their own": (
        ["images/1_image.jpg", "masks/1_mask.png"],
        "masks",
        "masks",
    ),
    "RetinaNet's table": (
        ["a.jpg", "b.jpg", ("_annotations.csv", "a.jpg,1,2,30,40,cat\nb.jpg,5,2,50,60,dog")],
        "list",
        "boxes",
    ),
    "numbers": (
        ["img/a.jpg", "img/b.jpg", ("labels.csv", "name,weight\na.jpg,1.5\nb.jpg,2")],
        "list",
        "numbers",
    ),
    "tags": (
        ["a.jpg", "b.jpg", "c.jpg", ("t.csv", "id,tags\na,dent\nb,dent rust\nc,rust")],
        "list",
        "label sets",
    ),
    "Roboflow's classes": (
        [
            "train/a.jpg",
            "train/b.jpg",
            ("train/_classes.csv", "filename, helmet, vest\na.jpg, 1, 1\nb.jpg, 0, 1"),
        ],
        "list",
        "label sets",
    ),
    "Roboflow's one class each": (
        [
            "train/a.jpg",
            "train/b.jpg",
            ("train/_classes.csv", "filename, cat, dog\na.jpg, 1, 0\nb.jpg, 0, 1"),
        ],
        "list",
        "labels",
    ),
    "Roboflow's COCO": (["train/a.jpg", ("train/_annotations.coco.json", coco("a.jpg"))], "coco", "boxes"),
    "Roboflow's YOLO": (
        [
            "train/images/a.jpg",
            ("train/labels/a.txt", BOX),
            ("data.yaml", "train: ../train/images\nnames: [cat]"),
        ],
        "yolo",
        "boxes",
    ),
    "Roboflow's VOC": (["train/a.jpg", ("train/a.xml", XML)], "voc", "boxes"),
    "Roboflow's masks": (
        [
            "train/a.jpg",
            "train/a_mask.png",
            ("train/_classes.csv", "Pixel Value, Class\n0, background\n1, cat"),
        ],
        "masks",
        "masks",
    ),
    "CVAT's COCO": (
        ["images/default/a.jpg", ("annotations/instances_default.json", coco("a.jpg"))],
        "coco",
        "boxes",
    ),
    "CVAT's YOLO": (
        [
            *("obj_train_data/a.jpg", ("obj_train_data/a.txt", BOX)),
            *(("obj.names", "cat"), ("train.txt", "data/obj_train_data/a.jpg")),
        ],
        "yolo",
        "boxes",
    ),
    "CVAT's VOC": (
        ["JPEGImages/a.jpg", ("Annotations/a.xml", XML), ("ImageSets/Main/default.txt", "a")],
        "voc",
        "boxes",
    ),
    "CVAT's masks": (
        [
            *("JPEGImages/a.jpg", "SegmentationClass/a.png", ("ImageSets/Segmentation/default.txt", "a")),
            ("labelmap.txt", "background:0,0,0::\ncat:9,99,0::"),
        ],
        "voc",
        "masks",
    ),
    "Label Studio's COCO": (
        ["images/0a1b2c3d-a.jpg", ("result.json", coco("images\\1/0a1b2c3d-a.jpg"))],
        "coco",
        "boxes",
    ),
    "Label Studio's YOLO": (["images/a.jpg", ("labels/a.txt", BOX), ("classes.txt", "cat")], "yolo", "boxes"),
    "Label Studio's CSV": (
        [
            *("a.jpg", "b.jpg"),
            (
                "export.csv",
                "annotator,choice,id,image\n1,cat,1,/data/upload/1/0a1b2c3d-a.jpg\n1,dog,2,/data/local-files/?d=x%5Cb.jpg",
            ),
        ],
        "list",
        "labels",
    ),
    "Hugging Face's folder": (
        [
            "train/a.jpg",
            "train/b.jpg",
            (
                "train/metadata.jsonl",
                '{"file_name": "a.jpg", "kind": "x"}\n{"file_name": "b.jpg", "kind": "y"}',
            ),
        ],
        "list",
        "labels",
    ),
    "points": (["images/a.jpg", ("points/a.csv", "x,y\n3,4")], "points", "points"),
    "Parquet shards": (samples.write_hub_set, "huggingface", "labels"),
    "tar shards": (samples.write_webdataset, "webdataset", "labels"),
    "VOC with masks": (samples.write_voc, "voc", "boxes"),
    "instances": (samples.write_instances, "instance_masks", "boxes"),
}


@pytest.mark.slow
@pytest.mark.parametrize("name", LAYOUTS)
def test_each_layout_is_recognised_as_a_folder_and_as_a_zip(name, printed):
    files, dataset, kind = LAYOUTS[name]
    files(Path("set")) if callable(files) else write(files)
    found = []
    for path in ("set", shutil.make_archive("my set", "zip", base_dir="set")):
        overrides = for_training([f"data={path}"], [], "")
        assert shlex.split(printed().partition("data: read as ")[2]) == overrides
        assert overrides[0] == f"dataset={dataset}"
        found.append(read_whole(compose(overrides)[0].config))
    assert (found[0].kind.name, found[0].fingerprint) == (kind, found[1].fingerprint)
    assert "my set.zip" in overrides[1]


@pytest.mark.parametrize(
    ("name", "file"),
    [
        ("Kaggle's competition", "train.csv"),
        ("Roboflow's COCO", "train/_annotations.coco.json"),
        ("Roboflow's YOLO", "data.yaml"),
        ("Roboflow's classes", "train/_classes.csv"),
        ("CVAT's COCO", "annotations/instances_default.json"),
    ],
)
def test_an_annotation_file_is_enough(name, file):
    write(LAYOUTS[name][0])
    by_file, by_folder = (for_training([f"data={each}"], [], "") for each in (f"set/{file}", "set"))
    assert len({read_whole(compose(each)[0].config).fingerprint for each in (by_file, by_folder)}) == 1


@pytest.mark.parametrize(
    ("name", "given", "expected"),
    [
        ("class folders in a wrapper", "", "dataset=folder experiment=vit_labels"),
        ("class folders in a wrapper", "model=resnet20", "dataset=folder model=resnet20"),
        ("class folders in a wrapper", "task=autoencoder", "dataset=folder task=autoencoder"),
        (
            "class folders in a wrapper",
            "task=distillation task.teacher=a",
            "dataset=folder task=distillation task.teacher=a",
        ),
        ("numbers", "", "dataset=list task=regression experiment=vit_labels"),
        ("tags", "task=classification", "dataset=list experiment=vit_labels task=classification"),
        ("tags", "experiment=finetune", "dataset=list task=multilabel experiment=finetune"),
        ("Roboflow's COCO", "task=segmentation", "dataset=coco_masks experiment=vit_masks task=segmentation"),
        ("Hugging Face's folder", "dataset=huggingface", "experiment=vit_labels dataset=huggingface"),
    ],
)
def test_the_task_and_the_model_suit_the_data_and_explicit_overrides_win(name, given, expected):
    write(LAYOUTS[name][0])
    overrides = for_training(["data=set", *given.split()], [], "")
    assert [each for each in overrides if not each.startswith("dataset.")] == expected.split()


@pytest.mark.parametrize(
    ("files", "count"),
    [
        (["a.jpg", "b.jpg", ("labels.csv", "id,colour,shape\na,red,round\nb,blue,flat")], 2),
        (["a.jpg", "b.jpg", ("labels.csv", "id,age\na,31\nb,54")], 2),
        (["images/a.jpg", ("labels/a.txt", BOX), ("result.json", coco("a.jpg"))], 2),
        (["x/a.jpg", "x/b.jpg", "y/c.jpg", ("labels.csv", "id,label\na,cat\nb,dog\nc,cat")], 2),
        ([f"{domain}/{name}/a.jpg" for domain in ("art", "photo") for name in ("cat", "dog")], 3),
    ],
)
def test_two_plausible_readings_stop_with_a_command_for_each(files, count):
    write(files)
    message = refusal("stats", "data=set", "split=none")
    commands = [line for line in message.splitlines() if line.startswith("  ")]
    assert message.count("has the folders") == message.count("dataset=folder")
    assert len(set(commands)) == count
    for command in commands:
        cli(*shlex.split(command)[1:])


@pytest.mark.parametrize(
    ("files", "overrides", "message"),
    [
        (["train/a.jpg", "valid/b.jpg", "test/c.jpg"], "data=set", "but no labels"),
        (
            ["train/a.jpg", "valid/b.jpg", "test/c.jpg"],
            "dataset=folder dataset.root=set",
            "parts, not classes",
        ),
        ([("notes.txt", "hello")], "data=set", "has no images"),
        (["a/a.jpg", "b/b.jpg"], "data=sett", "Did you mean 'set'"),
        (["a/a.jpg", "b/b.jpg"], "data=set task=detection", "learns from boxes, and"),
        (["a/a.jpg", "b/b.jpg"], "data=set dataset.root=set", "Give one of them"),
        (["a/a.jpg", "b/b.jpg"], "-m data=set/a,set/b", "takes one path"),
        (
            ["a.jpg", ("train.csv", 'path,label\na.jpg,"cat\nb.jpg,dog')],
            "data=set",
            "line 2: a cell opens a quote",
        ),
    ],
)
def test_what_cannot_be_read_is_refused_with_the_cause(files, overrides, message):
    write(files)
    assert message in refusal("train", *overrides.split())


@pytest.mark.slow
def test_every_command_takes_it_and_a_run_outlives_the_cache(monkeypatch, printed):
    monkeypatch.setenv("VISIONRIG_CACHE", str(Path("cache").absolute()))
    shutil.make_archive("pets", "zip", samples.class_folders(Path("pets"), each=8))
    samples.class_folders(Path("more"), "ab", seed=1)
    cli("train", "-m", "data=pets.zip", *QUICK, "seed=0,1", "name=s")
    job = next(Path("outputs/s").glob("seed-0*"))
    assert not any(
        each.startswith("data=") for each in json.loads((job / "provenance.json").read_text())["overrides"]
    )
    shutil.rmtree("cache")
    cli("eval", job, "--out", "own.json")
    assert json.loads(Path("own.json").read_text()) == pytest.approx(result(job)["metrics"])
    cli("eval", job, "data=more")
    assert "Scoring 8 test images" in printed()
    cli("preview", "data=pets.zip")
    assert visionrig.loaders({"data": Path("pets.zip")}).classes == ["a", "b", "c"]


def test_long_strips_under_a_centre_crop_get_a_warning_that_names_the_option_that_pads(printed):
    for n in range(20):
        samples.save_image(Path(f"set/{'ab'[n % 2]}/{n}.jpg"), 40, 240, seed=n)
    settings = ["experiment=finetune", "dataset.root=set", *OFFLINE, "image_size=32", "loader.batch_size=8"]
    setup_of(*settings)
    assert re.search("keeps only about 1[3-7]% of each of 18 long images.* aug=letterbox", printed())
    setup_of(*settings, "aug=letterbox")
    assert "warning" not in printed()


@pytest.mark.realdata
@pytest.mark.parametrize(
    "name", ["bccd", "camvid", "coco_tiny", "imagenette", "mnist_m", "notmnist", "office_caltech/dslr"]
)
def test_each_real_set_in_a_general_layout_is_read(name, real_data):
    config = compose(for_training([f"data={real_data / name}"], [], ""))[0].config
    assert len(read_whole(config).classes) == {"bccd": 3, "camvid": 12, "coco_tiny": 80}.get(name, 10)


@pytest.mark.slow
@pytest.mark.posix
@pytest.mark.parametrize("name", ["${seed}", "a ${oc.env:HOME} \\${b"])
def test_a_folders_name_is_never_expanded(name):
    root = samples.class_folders(Path(name).absolute())
    cli("train", f"data={name}", *QUICK, "name=run")
    assert read_config(RunFolder.open("outputs/run")).resolved()["dataset"]["root"] == str(root)
    cli("eval", "outputs/run")


@pytest.mark.slow
def test_a_recipe_that_visionrig_chose_neither_mirrors_nor_crops_a_photo(tmp_path):
    """What decides the class lies at one end of a long photo, and the classes mirror each other."""
    for number in range(20):
        pixels = samples.pixels(1, 130, 900, seed=number)[0] // 4
        pixels[:, :60] = 255
        (folder := tmp_path / "set" / "ab"[number % 2]).mkdir(parents=True, exist_ok=True)
        Image.fromarray(pixels[:, ::-1] if number % 2 else pixels).save(folder / f"{number}.png")
    offline = ["model.name=test_resnet", "model.pretrained=false", "image_size=32", "loader.workers=0"]
    feed = setup_of(*for_training(["data=set", *offline], [], "")).feed
    for loader in (feed.training(), feed.evaluation(feed.data.rows("val"))):
        batch = next(loader.batches())
        columns = batch.images.mean((1, 2))
        assert (columns[:, -1] > columns[:, 0]).tolist() == batch.targets.bool().tolist()
        assert (columns[:, [0, -1]].amax(1) > columns[:, 16] + 2).all()


def test_no_task_that_data_can_choose_mirrors_by_default():
    for task in set(TASK_FOR.values()):
        steps = compose([f"task={task}"])[0].settings
        assert not any(
            "Flip" in str(value) and steps.get(key.replace("_target_", "p"), 1)
            for key, value in steps.items()
        )


@pytest.mark.parametrize(("given", "kind"), [([], "masks"), (["task=classification"], "labels")])
def test_a_png_beside_a_jpeg_of_its_name_is_its_mask(given, kind):
    for seed, name in enumerate(("crack/Imgs/a", "crack/Imgs/b", "free/Imgs/c", "free/Imgs/d")):
        samples.save_image(Path(f"set/{name}.jpg"), 150, 160, seed)
        Image.fromarray(samples.blocks(150, 160, 2, seed) * 255).save(f"set/{name}.png")
    data = read_whole(compose(for_training(["data=set", *given], [], ""))[0].config)
    assert (data.kind.name, [name[-5:] for name in data.names]) == (
        kind,
        ["a.jpg", "b.jpg", "c.jpg", "d.jpg"],
    )


def test_a_photo_in_two_formats_is_no_mask_and_a_table_of_results_no_points():
    write(
        [
            *(f"{name}.{suffix}" for name in ("cat/a", "dog/b") for suffix in ("jpg", "png")),
            ("cat/a.csv", "epoch,loss,lr\n1,0.5,0.1"),
        ]
    )
    assert for_training(["data=set"], [], "")[0] == "dataset=folder"


def test_cocos_images_may_lie_partly_in_a_folder_of_images():
    entries = json.loads(coco("a.jpg"))
    entries["images"].append({"id": 1, "file_name": "b.jpg"})
    write(["train/a.jpg", "train/images/b.jpg", ("train/_annotations.coco.json", json.dumps(entries))])
    assert read_whole(compose(for_training(["data=set"], [], ""))[0].config).counts["train"] == 2


def test_labelmes_files_are_named_and_its_class_names_are_read():
    write(["a.jpg", ("a.json", '{"version": "5", "flags": {}, "shapes": []}')])
    assert "LabelMe" in refusal("stats", "data=set")
    shutil.rmtree("set")
    write(
        ["JPEGImages/a.jpg", "SegmentationClass/a.png", ("class_names.txt", "_background_\npotted plant\n")]
    )
    data = read_whole(compose(for_training(["data=set"], [], ""))[0].config)
    assert data.classes == ["_background_", "potted plant"]
