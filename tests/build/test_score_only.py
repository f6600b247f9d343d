from pathlib import Path

import pytest
import samples
import timm
import torch
import torchvision
from PIL import Image
from reading import table
from running import TINY, cli, refusal, result

import visionrig

pytestmark = pytest.mark.slow

AS_IT_IS = ["trainer.epochs=0", "trainer.threads=1", "trainer.device=cpu", "loader.workers=0"]
CLASSES = {"n01440764-tench": 0, "n03888257": 701}
IDS = timm.data.ImageNetInfo().label_names()


@pytest.fixture
def net():
    """Synthetic weights, in a file that timm takes in place of the published ones."""
    torch.manual_seed(0)
    net = timm.create_model("test_vit.r160_in1k").eval()
    torch.save(net.state_dict(), "weights.pt")
    return net


def score(*more):
    weights = ["model.name=test_vit.r160_in1k", "+model.options.pretrained_cfg_overlay.file=weights.pt"]
    return visionrig.run(["data=photos", "model=timm", *weights, *AS_IT_IS, "loader=reference", *more])


def timms_own(net, files):
    transform = timm.data.create_transform(**timm.data.resolve_model_data_config(net))
    with torch.no_grad():
        return net(torch.stack([transform(Image.open(each).convert("RGB")) for each in files]))


@pytest.mark.parametrize("inner", ["", "val"])
def test_the_pretrained_head_answers_as_under_timms_pipeline(net, inner):
    samples.class_folders(Path("photos", inner), CLASSES, photos=True)
    run = score()
    lines = table(run.dir / "predictions.csv")
    logits = timms_own(net, [Path("photos", each["path"]) for each in lines])
    assert (len(lines), result(run.dir)["counts"]["train"]) == (8, 0)
    assert [each["label"][:9] for each in lines] == [IDS[each] for each in logits.argmax(1)]
    labels = torch.tensor([CLASSES[each["true_label"]] for each in lines])
    loss = torch.nn.functional.cross_entropy(logits, labels).item()
    assert run.metrics[f"{inner or 'test'}/loss"] == pytest.approx(loss, abs=1e-5)
    (answer,) = visionrig.load(run.dir).predict(Path("photos", lines[0]["path"]))
    assert answer["confidence"] == pytest.approx(logits[0].softmax(0).max().item(), abs=1e-6)
    cli("eval", run.dir)
    cli("rerun", run.dir)
    cli("report", run.dir)


def test_only_the_chosen_classes_compete(net):
    samples.class_folders(Path("photos"), CLASSES, photos=True)
    lines = table(score("dataset.classes=[n03888257,n01440764-tench]").dir / "predictions.csv")
    chances = timms_own(net, [Path("photos", each["path"]) for each in lines])[:, [701, 0]].softmax(1)
    assert [float(each["confidence"]) for each in lines] == pytest.approx(chances.amax(1).tolist(), abs=1e-5)


def test_torchvisions_head_is_kept_too(monkeypatch):
    stock = torchvision.models.squeezenet1_1().state_dict()
    monkeypatch.setattr(torchvision.models.WeightsEnum, "get_state_dict", lambda *_, **__: stock)
    samples.class_folders(Path("photos"), CLASSES, each=1, photos=True)
    run = visionrig.run(["data=photos", "model=torchvision", "model.name=squeezenet1_1", *AS_IT_IS])
    assert torch.equal(
        visionrig.load(run.dir, device="cpu").model.net.classifier[1].weight, stock["classifier.1.weight"]
    )


def test_an_earlier_run_scores_as_it_did_and_can_be_swept_against_more_epochs(jobs_here):
    first = visionrig.run(TINY)
    sweep = visionrig.sweep([*TINY, f"init_from={first.dir}", "trainer.epochs=0,1"])
    assert sweep.runs[0].metrics == pytest.approx(first.metrics)
    assert len(sweep.table()) == 2
    for start in (first.dir, first.dir / "checkpoints/best.pt"):
        settings = [*TINY, f"init_from={start}", "dataset.classes=[9,8,7,6,5,4,3,2,1,0]", *AS_IT_IS]
        assert "visionrig eval" in refusal("train", *settings)
    few = ["task=mean_teacher", "split=few_labels", "split.labels=20"]
    assert "Only training fills" in refusal("train", *TINY, *few, f"init_from={first.dir}", *AS_IT_IS)


def test_what_cannot_be_scored_or_trained_is_refused():
    samples.class_folders(Path("photos/val"), ["cat", "n01440764"], photos=True)
    assert "has none for: cat" in refusal("train", "data=photos", *AS_IT_IS)
    assert "set trainer.epochs=0" in refusal("train", "data=photos")
    assert "split has no effect" in refusal("train", "data=photos", "split=holdout", *AS_IT_IS)
