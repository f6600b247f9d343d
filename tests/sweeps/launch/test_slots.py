import os
from contextlib import ExitStack
from dataclasses import replace

import pytest
from running import TINY, cli

from visionrig.build.setup import resolve
from visionrig.config.request import compose
from visionrig.sweeps.launch import slots
from visionrig.training.devices import Gpus


def asking(*overrides):
    return compose(["dataset=mnist", *overrides])[0]


@pytest.fixture
def four_gpus(monkeypatch):
    monkeypatch.setattr(slots, "gpus", lambda: Gpus(4))
    monkeypatch.setattr(slots, "_used_before", set())
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "4,5,6,7")


@pytest.mark.slow
def test_jobs_share_a_gpu_only_when_every_gpu_has_one(four_gpus, tmp_path):
    with ExitStack() as jobs:
        taken = [jobs.enter_context(slots.on_free_gpus(asking(), tmp_path, 6)) for _ in range(6)]
    assert taken == [f"cuda:{gpu}" for gpu in (0, 1, 2, 3, 0, 1)]


def test_a_job_with_ranks_takes_gpus_that_a_narrower_job_has_not(four_gpus, tmp_path):
    with slots.on_free_gpus(asking(), tmp_path, 2) as narrow:
        with slots.on_free_gpus(asking("trainer.devices=2"), tmp_path, 2):
            assert (narrow, os.environ["CUDA_VISIBLE_DEVICES"]) == ("cuda:0", "5,6")
        assert os.environ["CUDA_VISIBLE_DEVICES"] == "4,5,6,7"


def test_a_process_goes_back_to_the_gpu_on_which_it_already_holds_memory(four_gpus, tmp_path):
    slots._used_before.add(2)
    with slots.on_free_gpus(asking(), tmp_path, 4) as device:
        assert device == "cuda:2"


@pytest.mark.slow
def test_a_finished_jobs_gpu_memory_is_handed_back(monkeypatch, jobs_here):
    released = []
    monkeypatch.setattr("torch.cuda.empty_cache", lambda: released.append(True))
    cli("train", "-m", *TINY, "trainer.max_steps=1", "seed=0,1")
    assert len(released) == 2


def test_auto_is_a_job_for_each_gpu_or_core_and_allows_for_the_widest_job(four_gpus, monkeypatch):
    monkeypatch.setattr(slots, "usable_cores", lambda: 32)
    assert slots.count_parallel_jobs("auto", [asking()], most=100) == 4
    assert slots.count_parallel_jobs("auto", [asking(), asking("trainer.devices=2")], most=100) == 2
    assert slots.count_parallel_jobs("auto", [asking("trainer.device=cpu")], most=100) == 32


@pytest.mark.slow
def test_the_cores_are_shared_among_the_jobs_that_there_are(monkeypatch):
    for module in ("sweeps.launch.slots", "build.auto"):
        monkeypatch.setattr(f"visionrig.{module}.usable_cores", lambda: 32)
    monkeypatch.delenv("OMP_NUM_THREADS", raising=False)
    launched = []
    monkeypatch.setattr("visionrig.sweeps.launch.hydra_app.run_hydra", lambda *given: launched.extend(given))
    with pytest.raises(SystemExit, match="2 of 2 jobs have no result"):
        cli("train", "-m", *TINY, "launcher=parallel", "seed=0,1")
    assert "hydra.launcher.n_jobs=2" in launched
    assert resolve(replace(asking("trainer.device=cpu"), jobs=2)).config.trainer.threads == 16
