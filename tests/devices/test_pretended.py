"""Every task on a pretended CUDA and Apple GPU, and proof that each kind of fault would be found."""

import re
from pathlib import Path

import pytest
import samples
import torch
from pretending import NONDETERMINISTIC, lacking_on_mps, pretended
from running import BACKBONE, TASKS, cli, fit, predict_settings, result, task_settings, train_task
from torch.nn import functional
from variants import VARIANTS, variant_settings

import visionrig
from visionrig.errors import Diverged
from visionrig.tasks import Classification
from visionrig.training.loop import TrainingLoop

KINDS = ("cuda", "mps")
SHORT = ["trainer.max_steps=3", "loader.pin_memory=false"]
# torchvision's detectors pick their positive anchors by boolean indexing, which no caller can change.
IN_TORCHVISION = re.compile(r"(wait|serial on MPS): .* at .*/torchvision/(models/detection|ops)/")
# DETR matches its boxes on the CPU. Its sums run over a mask of ones, so their order cannot matter.
IN_DETR = re.compile(r"(wait|serial on MPS|nondeterministic(?=: cumsum)): .* at .*/transformers/")


def faults(accelerator):
    assert accelerator.kernels_run > 50
    found = map(repr, accelerator.faults)
    return sorted(fault for fault in found if not (IN_TORCHVISION.match(fault) or IN_DETR.match(fault)))


@pytest.mark.slow
@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("task", TASKS)
def test_a_task_trains_is_scored_resumes_and_predicts(task, kind, monkeypatch):
    photo, step = samples.save_image(Path("x.png"), 40, 56), TrainingLoop.train_step

    def stopping(loop, batches):
        if loop.progress.step == 2:
            raise Diverged("a stop after the checkpoint")
        return step(loop, batches)

    with pretended(kind) as accelerator:
        with monkeypatch.context() as patch, pytest.raises(Diverged):
            patch.setattr(TrainingLoop, "train_step", stopping)
            train_task(task, *SHORT, f"trainer.device={kind}", "trainer.checkpoint_every=2", "name=run")
        cli("resume", "outputs/run")
        (answer,) = visionrig.load("outputs/run", predict_settings(task), device=kind).predict(photo)
    assert faults(accelerator) == []
    assert result("outputs/run")["steps"] == 3
    assert "error" not in answer


@pytest.mark.slow
@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize(
    ("task", "settings"),
    [
        ("classification", "aug=[reflect_jitter,randaugment,erase,mixup] trainer.ema=0.9 optimizer=muon"),
        ("classification", "aug=[pad_rotate,cutout,cutmix] image_size=32 task.tta=flip_shift"),
        ("classification", "trainer.precision=fp16 trainer.clip_norm=1 trainer.accumulate=2 optimizer=adamw"),
        ("classification", "dataset=cub200 aug=imagenet image_size=24 task.label_smoothing=0.1"),
        ("classification", "loss=focal loss.weight=balanced aug=mixup metrics=[ece,auroc,macro_f1]"),
        ("classification", "+loss._target_=plugins.Tempered callbacks=[grad_norm,unfreeze,time_budget]"),
        ("segmentation", "loss=dice_ce loss.weight=balanced metrics=[kappa,mcc]"),
        ("counting", "loss=huber"),
        ("adaptation", "task.method=coral"),
        ("continual", "task.method=replay"),
        ("segmentation", "task.mask_size=20 aug=tiles image_size=24 trainer.precision=bf16"),
        ("vqa", "model.source=scenes"),
    ],
)
def test_other_steps_and_settings(task, settings, kind):
    with pretended(kind) as accelerator:
        train_task(task, *SHORT, "trainer.max_steps=2", f"trainer.device={kind}", *settings.split())
    assert faults(accelerator) == []


@pytest.mark.slow
@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("variant", VARIANTS)
def test_other_models_and_kinds_of_data(variant, kind):
    settings = variant_settings(variant)
    with pretended(kind) as accelerator:
        visionrig.run([*settings, *SHORT, "trainer.max_steps=2", f"trainer.device={kind}"])
    # Batches of floats are pinned by torch's DataLoader, which cannot do so for a pretended device.
    has_floats = variant in ("bands", "script")
    assert [fault for fault in faults(accelerator) if not (has_floats and "not pinned" in fault)] == []


@pytest.mark.slow
@pytest.mark.parametrize("kind", KINDS)
def test_maps_embeddings_and_an_audit(kind):
    """They bring each result back to the CPU, so they may wait."""
    samples.class_folders(Path("photos"))
    run = train_task("classification", *SHORT).dir
    with pretended(kind) as accelerator:
        cli("explain", run, "photos/a", "--device", kind)
        cli("embed", run, "photos/a", "--device", kind)
        cli("audit", "data=photos", "model=timm", *BACKBONE.split(), f"trainer.device={kind}", SHORT[1])
    assert [each for each in faults(accelerator) if not each.startswith("wait")] == []


@pytest.mark.slow
@pytest.mark.parametrize(
    ("kind", "found", "planted"),
    [
        ("cuda", "mixed devices", lambda logits, batch: logits + torch.ones(10)),
        ("mps", "mixed devices", lambda logits, batch: logits * batch.images.numpy().mean()),
        ("mps", "float64", lambda logits, batch: logits.double().float()),
        ("cuda", "nondeterministic", lambda logits, batch: functional.pad(logits, (1, 1), "reflect")[:, :10]),
        ("cuda", "wait", lambda logits, batch: logits * logits.max().item()),
        ("cuda", "wait", lambda logits, batch: logits + logits[batch.targets >= 0].mean()),
        ("cuda", "wait", lambda logits, batch: logits + torch.ones(10).to(logits.device)),
        ("cuda", "wait", lambda logits, batch: logits + logits.new_tensor([1.0])),
        ("cuda", "wait", lambda logits, batch: logits[torch.arange(len(logits))]),
        ("mps", "serial on MPS", lambda logits, batch: logits.index_put((batch.targets * 0,), logits)),
    ],
)
def test_a_planted_fault_is_found(kind, found, planted, monkeypatch):
    def forward(self, batch, progress):
        return {"loss": functional.cross_entropy(planted(self.logits(batch.images), batch), batch.targets)}

    monkeypatch.setattr(Classification, "forward", forward)
    with pretended(kind) as accelerator:
        fit(*task_settings("classification"), *SHORT, f"trainer.device={kind}")
    assert {each.kind for each in accelerator.faults} == {found}
    assert all("test_pretended.py" in each.where or "loop.py" in each.where for each in accelerator.faults)


def test_features_from_a_gpus_batches_do_not_serve_a_cpu(tmp_path, monkeypatch):
    monkeypatch.setenv("VISIONRIG_CACHE", str(tmp_path))
    fit(*task_settings("linear_probe"), *SHORT)
    tables = len(list(tmp_path.rglob("features.bin")))
    with pretended("cuda"):
        fit(*task_settings("linear_probe"), *SHORT, "trainer.device=cuda")
    assert len(list(tmp_path.rglob("features.bin"))) == 2 * tables > 0


def test_what_is_wrong_or_missing_on_mps_is_found():
    with pretended("mps") as accelerator:
        norm = torch.nn.BatchNorm2d(3).to("mps")
        norm(torch.rand(2, 3, 4, 4, device="mps").to(memory_format=torch.channels_last)).sum().backward()
        optimizer = torch.optim.SGD(norm.parameters(), fused=True)
        optimizer.grad_scale = torch.ones((), device="mps")
        optimizer.step()
        torch.linalg.eig(torch.rand(3, 3, device="mps"))
    assert sorted(each.kind for each in accelerator.faults) == ["no kernel", "wrong on MPS", "wrong on MPS"]
    assert "add.Tensor" not in lacking_on_mps()


def test_the_guard_knows_every_operation_that_torch_lists_as_nondeterministic():
    listed = torch.use_deterministic_algorithms.__doc__.split("operations will throw")[1].split(
        "In addition"
    )[0]
    names = set(re.findall(r"\* :\w+:`[\w.]*?(\w+)`", listed))
    assert len(names) > 15
    assert names <= set(NONDETERMINISTIC)
