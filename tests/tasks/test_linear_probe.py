import errno
import io
import signal
from pathlib import Path

import numpy as np
import pytest
import samples
import torch
from running import BACKBONE, BRIEF, outcome, refusal, signal_in_step, weights
from sklearn.linear_model import LogisticRegression

import visionrig
from visionrig.errors import Interrupted
from visionrig.models.logistic import fit_head

pytestmark = pytest.mark.slow

PHOTOS = (
    f"dataset=folder dataset.root=photos image_size=32 split.size=0.25 split.test_size=0.25 {BRIEF}".split()
)


@pytest.fixture
def pretrained(monkeypatch):
    """The settings of a small timm model whose "pretrained" weights lie in a file."""
    import timm

    samples.class_folders(Path("photos"), each=8, photos=True)
    monkeypatch.setenv("VISIONRIG_CACHE", str(Path("cache").absolute()))
    for seed in (0, 1):
        torch.manual_seed(seed)
        torch.save(timm.create_model("test_resnet", zero_init_last=False).state_dict(), f"{seed}.pt")
    return [*PHOTOS, "model.name=test_resnet", "+model.options.pretrained_cfg_overlay.file=0.pt"]


def test_a_probe_learns_what_a_frozen_model_does_and_other_jobs_share_its_features(pretrained, capsys):
    def computed(*overrides):
        run = visionrig.run(["experiment=linear_probe", *pretrained, *overrides])
        return run, capsys.readouterr().out.count("Computing the features")

    probe, tables = computed()
    frozen, _ = computed("task=classification", "model.freeze=true")
    assert tables == 2
    assert probe.metrics == pytest.approx(frozen.metrics, abs=1e-4)
    torch.testing.assert_close(weights(probe.dir), weights(frozen.dir), atol=1e-4, rtol=0)
    again, tables = computed()
    assert (outcome(again.dir), tables) == (outcome(probe.dir), 0)
    assert (
        computed("seed=1", "optimizer.lr=0.1", "loader.batch_size=4", "split.size=0.4", "loss=focal")[1] == 0
    )
    for change in ("interpolation=nearest", "model.options.pretrained_cfg_overlay.file=1.pt"):
        assert computed(change)[1] == 2


def test_fine_tuning_leaves_the_first_layers_and_their_statistics_alone(pretrained):
    run = visionrig.run(["experiment=finetune_fast", *pretrained, "model.freeze=0.5"])
    before, after = torch.load("0.pt"), weights(run.dir)
    changed = [not torch.equal(each, after[f"model.net.{name}"]) for name, each in before.items()]
    assert changed == sorted(changed)
    assert 0.4 < np.mean(changed) < 0.65


def test_fine_tuning_starts_from_a_head_that_knows_the_training_images(pretrained):
    unchanging = "model.freeze=true optimizer.lr=1e-12 task.probe_decay=1e-5 split.size=1"
    run = visionrig.run(["experiment=finetune_fast", *pretrained, *unchanging.split()])
    right = [
        row["label"] == Path(row["path"]).parent.name for row in visionrig.load(run.dir).predict("photos")
    ]
    assert sum(right) >= 15  # There are 24 images, and at least 15 of them are for training.


def test_the_head_is_fitted_to_as_many_images_of_a_rare_class(pretrained, monkeypatch):
    samples.class_folders(Path("photos"), "a", each=30, photos=True)
    fitted = []
    monkeypatch.setattr(
        "visionrig.tasks.features.fit_head", lambda head, features, labels, *_: fitted.append(labels)
    )
    visionrig.run(["experiment=finetune_fast", *pretrained, "task.probe_images=3", "trainer.max_steps=1"])
    assert fitted[0].bincount().tolist() == [3, 3, 3]


def test_an_interrupted_probe_has_its_best_weights(pretrained, monkeypatch):
    signal_in_step(monkeypatch, 4, signal.SIGTERM)
    with pytest.raises(Interrupted):
        visionrig.run(["experiment=linear_probe", *pretrained, "trainer.checkpoint_every=null", "name=cut"])
    assert weights("outputs/cut", "best.pt").keys() == weights("outputs/cut").keys()


def test_the_fitted_head_is_scikit_learns_logistic_regression():
    rng = np.random.default_rng(0)
    labels = rng.integers(0, 3, 90)
    features = (5 + 3 * rng.normal(size=(90, 6)) + 2 * np.eye(6)[labels]).astype(np.float32)
    fit_head(head := torch.nn.Linear(6, 3), torch.tensor(features), torch.tensor(labels), 0.1, 0.0)
    oracle = LogisticRegression(C=1 / (0.1 * 90 * features.var(0).mean()), tol=1e-8).fit(features, labels)
    found = head(torch.tensor(features)).softmax(1).detach().numpy()
    assert found == pytest.approx(oracle.predict_proba(features), abs=2e-3)


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        (f"task=linear_probe {BACKBONE} aug=flip", "cannot be augmented"),
        (f"task=linear_probe {BACKBONE} callbacks=unfreeze", "cannot train the backbone"),
        (f"task=linear_probe {BACKBONE} trainer=progressive", "LinearProbe cannot use trainer"),
        ("task=probe_then_finetune model=whitened", "ends in a linear layer"),
    ],
)
def test_what_a_probe_cannot_do_is_refused_before_training(overrides, message):
    assert message in refusal("train", *overrides.split())
    assert not list(Path().glob("outputs/*/result.json"))


@pytest.mark.skipif(not Path("/dev/full").exists(), reason="only Linux has a file that is always full")
def test_a_full_disk_under_the_features_gets_a_message(pretrained, monkeypatch):
    real_open = Path.open

    class Full(io.BytesIO):
        def write(self, content):
            raise OSError(errno.ENOSPC, "No space left on device")

    def opening(path, *arguments, **options):
        return Full() if path.name == "features.bin" else real_open(path, *arguments, **options)

    monkeypatch.setattr(Path, "open", opening)
    message = refusal("train", "experiment=linear_probe", *pretrained)
    assert "No space left on device. Set VISIONRIG_CACHE" in message
    assert not list(Path("cache").rglob("features.bin"))
