from dataclasses import replace
from pathlib import Path

from visionrig.config.request import compose
from visionrig.config.schema import KEYS


def config_of(*overrides):
    return compose(overrides)[0].config


def test_the_schema_has_every_key_of_the_root_config():
    assert set(config_of("launcher=parallel").tree) == {*KEYS, "sets"}


def test_deciding_a_value_carries_through_to_what_refers_to_it_and_changes_no_other_config():
    asked = config_of("aug=pad_crop")
    decided = asked.updated(image_size=40, loader=replace(asked.loader, batch_size=7))
    assert [each.aug.steps("train")[1].arguments["size"] for each in (asked, decided)] == ["auto", 40]
    assert (asked.loader.eval_batch_size, decided.loader.eval_batch_size) == (128, 7)
    assert decided.updated(name="${seed}").name == "${seed}"


def test_an_option_may_leave_out_the_keys_that_have_defaults():
    Path("mine/loader").mkdir(parents=True)
    Path("mine/loader/short.yaml").write_text("_target_: visionrig.data.Loading\nbatch_size: 5\n")
    config = compose(["loader=short"], ["mine"])[0].config
    assert config.loader.cache is None
    assert config.updated(loader=replace(config.loader, workers=2)).resolved()["loader"] == {
        "_target_": "visionrig.data.Loading",
        "batch_size": 5,
        "workers": 2,
    }
