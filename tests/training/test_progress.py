import pytest
from running import TINY

import visionrig
from visionrig.runs.folder import RunFolder

SIX_STEPS = [*TINY, "task._target_=plugins.Occasional", "trainer.epochs=1", "loader.batch_size=15"]


@pytest.mark.slow
@pytest.mark.parametrize("ranks", [1, 2])
def test_a_value_is_averaged_over_the_steps_and_ranks_that_log_it(ranks):
    (row,) = RunFolder(visionrig.run([*SIX_STEPS, f"trainer.devices={ranks}"]).dir).history()
    found = [row[f"train/{name}"] for name in ("odd", "last", "samples", "counter")]
    assert found == pytest.approx([3, 7, 2.5, 3.5])


def test_a_row_lacks_what_none_of_its_steps_logged():
    rows = RunFolder(visionrig.run([*SIX_STEPS, "trainer.log_every=1"]).dir).history()
    assert [row.get("train/odd") for row in rows] == [None, 1, None, 3, None, 5]


def test_a_step_on_the_cpu_leaves_no_tensor_behind():
    """Each would split the heap, which then grows by a feature map at every step."""
    counting = ["+callbacks.count._target_=plugins.CountingScalars", "trainer.device=cpu"]
    (row,) = RunFolder(visionrig.run([*TINY, "trainer.epochs=1", *counting]).dir).history()
    assert row["new_scalars"] == 0
