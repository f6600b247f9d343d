"""What only a real GPU can show. `make gpu-check` runs these there, and most can fail on a CPU too."""

import os
import shutil
import signal
from pathlib import Path

import numpy as np
import pytest
import samples
import torch
from PIL import Image
from reading import table
from running import TINY, cli, finish, fit, outcome, result, signal_in_step, start, train_task
from variants import VARIANTS, variant_settings

import visionrig
from visionrig.config.stored import read_config
from visionrig.errors import Interrupted
from visionrig.inference.scoring import evaluate
from visionrig.lifecycle.stored_run import StoredRun
from visionrig.models.dense import by_products
from visionrig.runs.folder import RunFolder
from visionrig.training.devices import gpus, torch_settings
from visionrig.training.loop import TrainingLoop

pytestmark = pytest.mark.slow


def on(device):
    return [*TINY, f"trainer.device={device}", "trainer.precision=auto", "model.dropout=0.2"]


@pytest.mark.device(part="resume")
def test_a_killed_run_resumes_to_the_bit(device):
    config = [*on(device), "task._target_=plugins.Scripted", "aug=[pad_crop,mixup]", "trainer.ema=0.9"]
    process = start("train", *config, "name=cut", env={**os.environ, "FAULT": "step:9:SIGKILL"})
    out = finish(process)
    assert (result("outputs/cut")["status"], result("outputs/cut")["steps"]) == ("running", 6), out
    cli("resume", "outputs/cut", "--trust-code")
    assert outcome("outputs/cut") == outcome(visionrig.run(config).dir)


@pytest.mark.device(part="resume")
@pytest.mark.filterwarnings("error:.*deterministic")
@pytest.mark.parametrize("variant", VARIANTS)
def test_other_models_and_kinds_of_data_resume_to_the_bit_and_score_as_on_a_cpu(variant, device, monkeypatch):
    if device == "cpu":
        pytest.skip("test_pairs.py does this there")
    settings = [*variant_settings(variant), f"trainer.device={device}", "trainer.precision=auto"]
    straight = visionrig.run(settings)
    with monkeypatch.context() as patch, pytest.raises(Interrupted):
        signal_in_step(patch, 2, signal.SIGTERM)
        visionrig.run([*settings, "name=cut"])
    cli("resume", "outputs/cut", "--trust-code")
    assert outcome("outputs/cut") == outcome(straight.dir)
    on_cpu = evaluate(StoredRun.open(straight.dir, True), ["trainer.device=cpu"])
    assert on_cpu == pytest.approx(straight.metrics, rel=1e-3, abs=1e-4)


@pytest.mark.device(part="precision")
@pytest.mark.parametrize("precision", ["fp32", "bf16", "fp16"])
def test_steps_on_the_device_lead_where_the_cpus_do(precision, device):
    """Wrong gradients, or a loss scale that is ignored, would lead far away."""
    if (device, precision) == ("cpu", "fp32"):
        pytest.skip("this is the reference")

    def weights(*settings):
        stored = fit(*TINY, "trainer.max_steps=6", "schedule=constant", *settings).cpu().state_dict()
        return torch.cat([each.flatten() for name, each in stored.items() if name.endswith("weight")])

    initial, expected = weights("optimizer.lr=1e-30"), weights()
    found = weights(f"trainer.device={device}", f"trainer.precision={precision}")
    # fp16 skips its first few steps while it finds a loss scale.
    allowed = {"fp32": 0.05, "bf16": 0.3, "fp16": 0.8}[precision]
    assert (found - expected).norm() < allowed * (expected - initial).norm()


@pytest.mark.device(part="precision")
def test_bilinear_resizing_and_its_gradient_are_the_cpus(device):
    maps = torch.randn(2, 5, 7, 9, requires_grad=True)
    expected = torch.nn.functional.interpolate(maps, (30, 20), mode="bilinear")
    with torch_settings(torch.device(device), 1, deterministic=True):
        found = by_products(maps.to(device), 30, 20).cpu()
        gradients = [torch.autograd.grad(each.square().sum(), maps)[0] for each in (found, expected)]
    torch.testing.assert_close((found, gradients[0]), (expected, gradients[1]), atol=1e-3, rtol=1e-4)


@pytest.mark.device(part="precision")
@pytest.mark.parametrize("task", ["classification", "segmentation"])
def test_an_ordinary_step_never_waits_for_cuda(task, device, monkeypatch):
    if device != "cuda":
        pytest.skip("only CUDA reports its waits")
    train_step = TrainingLoop.train_step

    def watched(loop, batches):
        torch.cuda.set_sync_debug_mode("error" if loop.progress.step else "default")
        try:
            return train_step(loop, batches)
        finally:
            torch.cuda.set_sync_debug_mode("default")

    monkeypatch.setattr(TrainingLoop, "train_step", watched)
    assert result(train_task(task, "trainer.device=cuda", "trainer.precision=auto").dir)["steps"] == 7


@pytest.mark.device(part="tasks")
def test_maps_embeddings_and_an_audit_are_the_cpus(device):
    if device == "cpu":
        pytest.skip("it would compare the CPU with itself")
    samples.class_folders(Path("photos"))
    run = visionrig.run(TINY).dir

    def findings(where):
        cli("explain", run, "photos", "--device", where, "--out", "maps")
        cli(
            "audit",
            "data=photos",
            "model.widths=[4,8]",
            "model=convnet",
            f"trainer.device={where}",
            "--out",
            "audit.csv",
        )
        scores = {line["path"]: float(line["score"]) for line in table("audit.csv")}
        maps = np.stack([Image.open(line["map"]) for line in table("maps/maps.csv")])
        shutil.rmtree("maps")
        return scores, maps.astype(float), visionrig.load(run, device=where).embed("photos")

    (scores, maps, embeddings), expected = findings(device), findings("cpu")
    assert scores == pytest.approx(expected[0], abs=0.02)
    assert np.abs(maps - expected[1]).mean() < 1
    np.testing.assert_allclose(embeddings, expected[2], atol=1e-3)


@pytest.mark.device(part="tasks")
def test_a_loaded_model_takes_what_preprocess_gives(device, reference):
    model = visionrig.load(reference("classification"), device=device, calibrated=False)
    photo = samples.save_image(Path("photo.png"), 40, 56)
    chances = model.model(model.preprocess(photo)[None]).softmax(1)
    assert chances.max().item() == pytest.approx(model.predict(photo)[0]["confidence"], abs=1e-3)


@pytest.mark.device(part="compile")
def test_a_compiled_run_resumes_to_the_bit_in_a_process_that_compiles_anew(device):
    """It is cut before the epoch's short last batch, so the two processes meet the sizes in another order."""
    if device == "cpu":
        pytest.skip("compiling takes a minute there")
    config = [*on(device), "task._target_=plugins.Scripted", "trainer.compile=true"]
    finish(start("train", *config, "name=cut", env={**os.environ, "FAULT": "step:5:SIGTERM"}))
    assert result("outputs/cut")["steps"] == 5
    cold = {**os.environ, "TORCHINDUCTOR_CACHE_DIR": str(Path("kernels").absolute())}
    finish(start("resume", "outputs/cut", "--trust-code", env=cold))
    assert outcome("outputs/cut") == outcome(visionrig.run(config).dir)


@pytest.mark.device(part="parallel")
def test_parallel_jobs_with_workers_equal_a_run_alone(device, request):
    if device != "cpu":  # On a CPU, other tests have spawned workers.
        request.getfixturevalue("spawned_workers")
    config = [*on(device), "loader=reference", "loader.workers=1", "loader.eval_batch_size=64"]
    process = start("train", "-m", *config, "launcher=parallel", "launcher.jobs=2", "seed=0,1", "name=s")
    out = finish(process)
    assert process.returncode == 0, out
    jobs = sorted(Path("outputs/s").glob("seed-*"))
    assert outcome(jobs[0]) == outcome(visionrig.run([*config, "loader.workers=0"]).dir)
    if device == "cuda" and gpus().count > 1:
        assert {read_config(RunFolder(job)).trainer.device for job in jobs} <= {"cuda:0", "cuda:1"}


@pytest.mark.device(part="parallel")
def test_two_ranks_learn_what_one_does(device):
    if device == "mps" or (device == "cuda" and gpus().count < 2):
        pytest.skip("it needs two GPUs")
    config = [*TINY, f"trainer.device={device}", "model=mlp"]
    one, two = (visionrig.run([*config, f"trainer.devices={ranks}"]) for ranks in (1, 2))
    assert two.metrics["test/loss"] == pytest.approx(one.metrics["test/loss"], abs=1e-4)
