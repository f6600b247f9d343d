import pytest
import yaml

import visionrig
from visionrig.config.options import CONF
from visionrig.config.rates import OWN_RATES
from visionrig.config.request import compose

VIT = "model=timm model.name=vit_small_patch14_dinov2.lvd142m"


@pytest.mark.parametrize(
    ("command", "head", "backbone"),
    [
        ("", 0.2, 0.2),
        ("model=timm", 0.1, 0.01),
        ("model=timm optimizer.lr=0.2", 0.2, 0.2),
        ("model=timm optimizer.backbone_lr_scale=0.5", 0.1, 0.05),
        ("model=timm model.pretrained=false", 0.2, 0.2),
        ("model=timm model.freeze=true", 0.2, 0.2),
        ("model=torchvision model.name=vgg11 model.pretrained=false", 0.03, 0.03),
        ("model=lenet", 0.03, 0.03),
        ("model=lenet optimizer=adam", 0.001, 0.001),
        ("experiment=finetune", 0.003, 0.0003),
        ("experiment=finetune optimizer=sgd", 0.1, 0.01),
        (f"{VIT} optimizer=adamw", 0.001, 0.00003),
        (f"experiment=finetune {VIT}", 0.003, 0.00003),
    ],
)
def test_the_rate_suits_the_model_and_the_optimiser_unless_one_is_given(command, head, backbone):
    settings = compose(command.split())[0].settings
    rate = settings["optimizer.lr"]
    assert (rate, rate * settings["optimizer.backbone_lr_scale"]) == pytest.approx((head, backbone))


def test_a_rate_in_a_users_recipe_is_kept(tmp_path):
    (tmp_path / "conf/experiment").mkdir(parents=True)
    recipe = "# @package _global_\ndefaults:\n  - override /model: timm\noptimizer: {lr: 0.2}\n"
    (tmp_path / "conf/experiment/mine.yaml").write_text(recipe)
    assert compose(["experiment=mine"], [str(tmp_path / "conf")])[0].settings["optimizer.lr"] == 0.2


def test_the_optimisers_own_rates_are_those_of_their_options():
    options = (
        yaml.safe_load((CONF / f"optimizer/{name}.yaml").read_text())
        for name in ("sgd", "adam", "muon_adamw")
    )
    assert {option["_target_"]: option["lr"] for option in options} == OWN_RATES


@pytest.mark.realdata
@pytest.mark.parametrize("model", ["lenet", "mlp"])
def test_a_model_without_norms_learns_under_its_defaults(model, real_data):
    few = [f"data_dir={real_data}", "dataset=cifar10", "dataset.max_images=600", "trainer.epochs=40"]
    assert visionrig.run([*few, f"model={model}", "aug=[pad_crop,mixup]"]).metrics["test/top1"] > 0.2
