import shutil
import subprocess
import sys
from pathlib import Path

import pytest
import samples
from running import TINY, cli, finish, refusal, result, start


@pytest.mark.slow
@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        ("+trainer.epoch=3", "no setting 'trainer.epoch'. Did you mean 'epochs'?"),
        ("trainer.epoch=3", "Did you mean 'trainer.epochs'?"),
        ("epochs=3", "Did you mean 'trainer.epochs'?"),
        ("datset=mnist", "Did you mean 'dataset'?"),
        ("+sed=3", "Did you mean 'seed'?"),
        ("trainer.epochs=-1", "trainer.epochs=-1 is not valid: it should be greater than or equal to 0"),
        ("trainer.epochs=1.5", "an integer"),
        ("trainer.epochs=null", "no length"),
        ("loader.batch_size=abc", "loader.batch_size=abc is not valid: it should be an integer"),
        ("loader.batch_size=true", "an integer"),
        ("optimizer.lr=nan", "optimizer.lr=nan is not valid"),
        ("trainer.precision=fp8", "'bf16'"),
        ("trainer.device=cuda:99", "not available"),
        ("seed=-1", "seed=-1 is not valid"),
        ("seed=0,1", "add -m"),
        ("launcher=parallel", "add -m"),
        ("image_size=[1,2,3]", "image_size"),
        ("interpolation=cubic", "'bicubic'"),
        ("aug=imagenet aug.eval.resize.interpolation=cubic", "Did you mean 'bicubic'?"),
        ("aug=pad_crop aug.train.crop.size=64", "the crop 64 × 64 is larger than the image, 36 × 36"),
        ("aug=pad_crop aug.train.crop.size=64 loader=reference", "aug.train.crop cannot run"),
        ("aug=pad_crop aug.train.pad.padding=abc", "Cannot build aug.train.pad"),
        ("aug=pad_crop aug.train.flip.p=2", "Cannot build aug.train.flip"),
        ("aug=pad_crop +aug.train.pad.fil=2", "Did you mean 'fill'?"),
        (
            "aug=pad_crop aug.train.pad.padding=9 aug.train.crop.size=32 model=mlp",
            "cannot take images of 1 × 28 × 28",
        ),
        ("+aug.train.x._target_=torchvision.transforms.v2.RandomInvrt", "Did you mean 'RandomInvert'?"),
        ("+aug.train.x._target_=torchvision.transforms.v2.Pad", "needs the argument 'padding'"),
        ("+aug.train.x._target_=nowhere.Thing", "No module named 'nowhere'"),
        ("+aug.eval.x._target_=torchvision.transforms.v2.RandomHorizontalFlip", "never augmented"),
        ("+aug.trian.x=1", "Did you mean 'train'?"),
        ("aug=[pad_crop,eras]", "Did you mean 'erase'?"),
        ("model=resnet2", "Did you mean 'resnet20'?"),
        ("model=timm model.name=resnet118", "timm has no model 'resnet118'. Did you mean 'resnet18'?"),
        ("model=timm model.name=resnet18.a9_in1k", "timm has no weights"),
        ("model=torchvision model.name=resnet5", "Did you mean 'resnet50'?"),
        ("model=wide_resnet model.depth=27", "6n + 4"),
        ("norm=imagenet", "3 values, but the images have 1 channel"),
        ("norm=half norm.std=0", "greater than 0"),
        ("split=none trainer.patience=2", "needs validation"),
        ("split.size=0.00001", "leaves a part empty"),
        ("dataset=folder", "dataset.root must be set"),
        ("dataset=folder dataset.root=nowhere", "there is no folder"),
        ("dataset=cifar100 data_dir=. dataset.download=false", "cifar-100-python.tar.gz and put it in"),
        ("dataset.classes=[Bag]", "at least two classes"),
        ("dataset.classes=[Bag,Cot]", "Did you mean 'Coat'?"),
        ("loader.batch_size=1 trainer.devices=2 trainer.device=cpu", "cannot share"),
        ("seed=${nothing}", "Cannot resolve seed"),
        ("seed=[1", "Cannot read the override"),
        ("init_from=nowhere", "not a run's folder"),
        ("~optimizer", "optimizer"),
        ("task=adaptation +sets.target.aug=flip", "write +aug@sets.target.aug=OPTION"),
    ],
)
def test_a_mistake_gets_one_message_and_leaves_no_folder(overrides, message):
    assert message in refusal("train", *overrides.split())
    assert not list(Path().glob("outputs/*"))


@pytest.mark.slow
@pytest.mark.parametrize(
    "arguments",
    [
        ["--help"],
        ["train", "--help"],
        ["train", "--cfg", "job", "--resolve", "aug=imagenet"],
        ["list"],
        ["predict", "--help"],
    ],
)
def test_help_and_cfg_import_no_torch(arguments):
    done = subprocess.run(
        [sys.executable, "-X", "importtime", "-m", "visionrig", *arguments],
        capture_output=True,
        text=True,
        check=True,
    )
    imported = {line.rpartition("|")[2].strip() for line in done.stderr.splitlines()}
    assert "visionrig.errors" in imported
    assert "torch" not in imported


@pytest.mark.slow
def test_a_pipe_and_the_log_get_each_line_once_and_no_control_codes():
    process = start("train", *TINY, "name=piped")
    out, logged = finish(process), Path("outputs/piped/train.log").read_text()
    assert process.returncode == 0, out
    assert out.splitlines() == [line.split(" ", 3)[3] for line in logged.splitlines()]
    assert len(set(out.splitlines())) == len(out.splitlines())
    assert "aug: batched path (pad, crop, flip, normalise)" in out
    assert "\x1b" not in out


@pytest.mark.slow
@pytest.mark.parametrize("name", ["mes données (1)", "it's a=b"])
def test_a_path_needs_no_quoting_for_hydra(name, tmp_path, monkeypatch, jobs_here):
    for home in ("HOME", "USERPROFILE"):
        monkeypatch.setenv(home, str(tmp_path))
    samples.class_folders(tmp_path / name)
    cli(
        "train",
        "-m",
        *TINY,
        "trainer.max_steps=1",
        "dataset=folder",
        f"dataset.root=~/{name}",
        f"name={name}",
    )
    (job,) = Path("outputs", name).glob("job_*")
    cli("eval", job, f"dataset.root=~/{name}/")
    assert result(job)["classes"] == ["a", "b", "c"]


def test_hydras_own_run_options_still_work():
    cli("train", *TINY, "hydra.run.dir=elsewhere", "+hydra.job.env_set.ANY=1")
    assert result("elsewhere")["status"] == "completed"


def test_a_folder_with_other_things_in_it_is_not_taken_over(tmp_path):
    (tmp_path / "outputs/notes").mkdir(parents=True)
    (tmp_path / "outputs/notes/config.yaml").write_text("mine")
    assert "holds config.yaml, and no run" in refusal("train", *TINY, "name=notes")
    assert (tmp_path / "outputs/notes/config.yaml").read_text() == "mine"


@pytest.mark.parametrize(
    ("words", "hint"),
    [
        (["stats", "."], "To use that as the data, write data=."),
        (["train", "logger=mlflow", "tracking_uri=x"], "Did you mean 'logger.mlflow.tracking_uri'?"),
        (["train", "loss=rival"], "For an option of your own, add --config-dir"),
        (
            ["train", "-m", "loss=cross_entropy,focal", "loss.gamma=1,2"],
            "such as loss=focal. To compare",
        ),
        (["predict", "pets", "."], f"it does not exist. Did you mean {Path('outputs/pets')}?"),
        (["eval", "outputs/pets/checkpoints/best.pt"], f"Did you mean {Path('outputs/pets')}?"),
        (["stats", "data=set.zip/cat"], "Choose from: top."),
    ],
)
def test_a_newcomers_slip_gets_the_way_on(words, hint):
    Path("outputs/pets").mkdir(parents=True)
    Path("outputs/pets/result.json").touch()
    samples.class_folders(Path("top"), ["cat", "dog"])
    shutil.make_archive("set", "zip", ".", "top")
    assert hint in refusal(*words)
