import torch
import torch.distributed as dist
from running import TINY, setup_of

from visionrig.distributed.ranks import Ranks
from visionrig.lifecycle.start import prepare_task
from visionrig.training.optimizers import sgd
from visionrig.training.state import TrainState


def test_ddp_finds_every_parameter_used_so_that_it_need_not_wait_for_the_gpu(tmp_path, capfd):
    setup, used = setup_of(*TINY), []
    task, batch = prepare_task(setup, fresh=True), next(setup.feed.training().batches())
    dist.init_process_group("gloo", store=dist.FileStore(str(tmp_path / "store"), 1), rank=0, world_size=1)
    try:
        state = TrainState(task, {"": sgd(task, 0.1)}, setup.config.trainer, torch.device("cpu"), Ranks(0, 2))
        for _ in range(2):
            state.ddp(batch, 0.0)["loss"].backward()
            used.append(state.ddp.reducer._get_local_used_map().tolist())
    finally:
        dist.destroy_process_group()
    assert used == [[1] * (len(list(task.parameters())) + 1)] * 2
    assert "find_unused_parameters" not in capfd.readouterr().err
