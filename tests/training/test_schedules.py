import pytest
import torch
from torch.optim import lr_scheduler as theirs

from visionrig.training import schedules


@pytest.mark.parametrize(
    ("ours", "oracle"),
    [
        (schedules.constant(warmup=2), lambda o: theirs.LinearLR(o, 1 / 21, 1, 20)),
        (schedules.linear(final=0.1), lambda o: theirs.LinearLR(o, 1, 0.1, 100)),
        (schedules.cosine(final=0.2), lambda o: theirs.CosineAnnealingLR(o, 100, 0.2)),
        (schedules.step(milestones=[3, 0.8], gamma=0.5), lambda o: theirs.MultiStepLR(o, [30, 80], 0.5)),
        (
            schedules.onecycle(warmup=0.3),
            lambda o: theirs.OneCycleLR(
                o, 1, 101, pct_start=31 / 101, final_div_factor=1e12, cycle_momentum=False
            ),
        ),
    ],
)
def test_each_schedule_is_torchs(ours, oracle):
    optimizer = torch.optim.SGD([torch.zeros(1)], lr=1)
    scheduler = oracle(optimizer)
    for step in range(100):
        assert ours(step, 100, 10) == pytest.approx(scheduler.get_last_lr()[0], abs=1e-9)
        optimizer.step()
        scheduler.step()
