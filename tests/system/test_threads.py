from concurrent.futures import ThreadPoolExecutor

import torch

from visionrig.system.threads import map_in_threads


def test_the_pools_threads_keep_torch_to_one_core_and_other_threads_do_not():
    before = torch.get_num_threads()
    torch.set_num_threads(3)
    try:
        assert map_in_threads(lambda _: torch.get_num_threads(), range(20), threads=5) == [1] * 20
        with ThreadPoolExecutor(1) as later:
            assert later.submit(torch.get_num_threads).result() == torch.get_num_threads() == 3
    finally:
        torch.set_num_threads(before)
