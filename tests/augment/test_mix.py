import pytest
import timm.data
import torch
from running import BRIEFLY, TINY, refusal

import visionrig

pytestmark = pytest.mark.slow

BLEND = "+aug.after_norm.blend._target_=plugins.Blend"


def first_batch(*settings):
    return next(iter(visionrig.loaders([*TINY, *settings]).train))


def test_a_step_with_two_arguments_gets_the_batch_and_its_targets():
    (images, labels), (mixed, shares) = first_batch(), first_batch(BLEND)
    share = shares[0, labels[-1]]
    assert labels[0] != labels[-1]
    assert 0 < share < 1
    torch.testing.assert_close(mixed, torch.lerp(images, images.flip(0), share))
    assert torch.equal(first_batch(BLEND, "loader=reference", "loader.workers=1")[1], shares)
    assert not torch.equal(first_batch(BLEND, "seed=1")[1].max(), shares.max())


def test_it_stacks_with_mixup_in_either_order(tmp_path):
    (tmp_path / "mine/aug").mkdir(parents=True)
    (tmp_path / "mine/aug/blend.yaml").write_text("after_norm: {blend: {_target_: plugins.Blend}}")
    for order in ("[blend,cutmix]", "[cutmix,blend]"):
        _, shares = next(iter(visionrig.loaders([*TINY, f"aug={order}"], "mine").train))
        torch.testing.assert_close(shares.sum(1), torch.ones(16))
        assert (shares > 0).sum(1).max() > 2


@pytest.mark.draws
def test_timms_mixup_works_as_it_is():
    settings = BRIEFLY | {"aug.after_norm.mix": timm.data.Mixup, "aug.after_norm.mix.cutmix_alpha": 1.0}
    _, shares = next(iter(visionrig.loaders(settings).train))
    assert shares.shape == (16, 10) and shares.max() < 1
    assert visionrig.run(settings).metrics["val/loss"] > 0


def test_it_is_refused_where_it_has_no_meaning():
    assert "belongs under aug.after_norm" in refusal(
        "train", *TINY, BLEND.replace("after_norm", "train"), "+aug.train.blend.num_classes=10"
    )
    assert "cannot learn from" in refusal("train", *TINY, BLEND, "task=autoencoder")
    with pytest.raises(visionrig.UserError, match=r"must return two tensors: images of \[16, 3, 32, 32\]"):
        visionrig.run(
            BRIEFLY
            | {"aug.after_norm.bad": lambda images, targets: images, "aug.after_norm.bad._partial_": True}
        )
