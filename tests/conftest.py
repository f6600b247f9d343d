import os
from pathlib import Path

import pytest
import samples
import torch
from hypothesis import settings

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=40, database=None)
settings.load_profile("seeded")
torch.set_num_threads(1)  # the tests themselves run side by side

REAL_DATA = os.environ.get("VISION_DATA")


def pytest_runtest_setup(item):
    if item.get_closest_marker("realdata") and not REAL_DATA:
        pytest.skip("VISION_DATA is not set")
    if item.get_closest_marker("cuda") and not torch.cuda.is_available():
        pytest.skip("there is no CUDA device")


@pytest.fixture(scope="session", autouse=True)
def data_dir(tmp_path_factory):
    """Small synthetic files in every published layout, so that no test reaches for the network."""
    root = tmp_path_factory.mktemp("data")
    samples.write_published(root)
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("VISION_DATA", str(root))
        patch.setenv("VISIONRIG_CACHE", str(tmp_path_factory.mktemp("cache")))
        patch.setenv("PYTHONPATH", str(Path(__file__).parent), prepend=os.pathsep)
        yield root


@pytest.fixture(autouse=True)
def _own_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def real_data():
    return Path(REAL_DATA)


@pytest.fixture(params=["cpu", pytest.param("cuda", marks=pytest.mark.cuda)])
def device(request):
    return request.param
