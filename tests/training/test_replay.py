import pytest
from running import TINY, outcome

import visionrig

ON_GPU = [*TINY, "model.dropout=0.2", "trainer.device=cuda", "trainer.precision=auto"]
OWN = "model._target_=plugins.Whimsical"


def logged(run):
    return (run.dir / "train.log").read_text()


@pytest.mark.cuda
@pytest.mark.parametrize(
    "settings",
    [
        "trainer.precision=fp32 trainer.channels_last=false",
        "trainer.precision=fp16 optimizer=adamw trainer.clip_norm=0.5",
        "aug=[pad_crop,mixup] trainer.ema=0.9 task.label_smoothing=0.1",
        "optimizer=muon",
        "loader=reference loader.workers=2",
        "trainer.compile=true model.widths=[4]",
        f"{OWN} trainer.cuda_graphs=always",
    ],
)
def test_replayed_steps_give_the_bits_of_ordinary_ones(settings):
    config = [*ON_GPU, *settings.split()]
    replayed, ordinary = visionrig.run(config), visionrig.run([*config, "trainer.cuda_graphs=never"])
    assert "steps: replayed" in logged(replayed)
    assert "CUDA graph" not in logged(ordinary)
    assert outcome(replayed.dir) == outcome(ordinary.dir)


@pytest.mark.cuda
@pytest.mark.parametrize(
    ("settings", "reason"),
    [
        (OWN, "Whimsical is not built in"),
        ("trainer.accumulate=2", "several batches"),
        ("task=mean_teacher split=few_labels split.labels=20", "depends on more"),
        (f"{OWN} trainer.cuda_graphs=always +model.whim=peek", "waits for the GPU"),
        *(
            (f"{OWN} trainer.cuda_graphs=always +model.whim={whim}", "random numbers on the CPU")
            for whim in ("python", "numpy", "torch")
        ),
    ],
)
def test_a_step_that_a_recording_would_get_wrong_is_not_replayed(settings, reason):
    text = logged(visionrig.run([*ON_GPU, *settings.split()]))
    assert reason in text
    assert "steps: replayed" not in text


@pytest.mark.cuda
def test_nothing_is_recorded_when_memory_is_short(monkeypatch):
    monkeypatch.setattr("torch.cuda.mem_get_info", lambda device=None: (1, 1))
    assert "too little is free" in logged(visionrig.run(ON_GPU))


def test_on_a_cpu_only_insisting_on_graphs_is_remarked_on():
    assert "CUDA graph" not in logged(visionrig.run(TINY))
    assert "because the device is cpu" in logged(visionrig.run([*TINY, "trainer.cuda_graphs=always"]))
