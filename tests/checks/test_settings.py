import pytest
from running import TINY, refusal, setup_of

import visionrig


@pytest.fixture(autouse=True)
def _two_cores(monkeypatch):
    monkeypatch.setattr("visionrig.checks.settings.cpu_count", lambda: 2)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ("image_size=100000", "image_size=100000 is past the limit of 16,384 pixels"),
        ("image_size=[32,100000]", "past the limit of 16,384 pixels"),
        ("aug.train.crop.size=100000", "aug.train.crop.size=100000 is past the limit"),
        ("loader.workers=10000", "loader.workers=10000 is past this machine's limit of 128"),
        ("trainer.devices=64", "trainer.devices=64 is past this machine's limit of 32"),
        ("trainer.threads=100000", "trainer.threads=100000 is past this machine's limit of 256"),
        ("-m seed=range(200) optimizer.lr=range(1,201)", "has 40,000 jobs, and the limit is 10,000"),
    ],
)
def test_a_setting_past_its_limit_is_refused(settings, message):
    assert message in refusal("train", *TINY, *settings.split())


@pytest.mark.parametrize(
    ("setting", "warning"),
    [
        ("loader.workers=3", "loader.workers=3 is more than this machine's 2 cores"),
        ("trainer.devices=3", "trainer.devices=3 is more than this machine's 2 cores"),
        ("loader.batch_size=91", "loader.batch_size=91 is more than the 90 training images"),
    ],
)
def test_a_setting_that_is_merely_large_gets_a_warning(setting, warning, printed):
    setup_of(*TINY, "loader.batch_size=90", "trainer.devices=2")
    assert "is more than" not in printed()
    setup_of(*TINY, setting)
    assert warning in printed()


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ("norm.mean=abc", "norm.mean=abc is not valid: it should be a number or a list."),
        ("norm._target_=torchvision.transforms.v2.Normalize", "must be visionrig.augment.Normalize"),
        ("optimizer._target_=torch.optim.LBFGS", "needs no closure"),
        ("name=${absent}", "'absent' not found"),
    ],
)
def test_a_setting_of_the_wrong_kind_is_refused(settings, message):
    with pytest.raises(visionrig.UserError) as refused:
        visionrig.run([*TINY, settings])
    assert message in str(refused.value)


def test_a_group_of_ones_own_is_not_suggested_as_a_cure_for_itself(tmp_path):
    (tmp_path / "mine/head").mkdir(parents=True)
    (tmp_path / "mine/head/wide.yaml").write_text("width: 3")
    assert "write +head=OPTION" in refusal("train", "--config-dir", "mine", "head=wide")
    assert "Did you mean 'head'" not in refusal("train", "--config-dir", "mine", "heads=wide")
