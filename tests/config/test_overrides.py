import pytest

from visionrig.config.overrides import quote_for_hydra
from visionrig.config.request import compose
from visionrig.sweeps.grid import parse_grid

PATHS = [
    r"\\nas\share\pets",
    "\\\\nas\\share\\",
    r"\\?\C:\pets",
    r"C:\My Data\pets (2)",
    "C:\\pets\\",
    r".\pets",
]


@pytest.mark.slow
@pytest.mark.parametrize("path", PATHS)
def test_a_windows_path_keeps_its_backslashes_alone_and_in_a_sweep(path):
    def root(*overrides):
        return compose(["dataset=folder", *overrides])[0].config.dataset.reader.arguments["root"]

    assert root(f"dataset.root={path}") == path
    jobs = parse_grid([quote_for_hydra(f"dataset.root={path},{PATHS[0]}")], []).list_jobs()
    assert [root(*job) for job in jobs] == [path, PATHS[0]]


@pytest.mark.parametrize(
    ("written", "meant"), [(r"a\,b", "a,b"), (r"C:\\pets", r"C:\pets"), (r"\\\\nas\\share", r"\\nas\share")]
)
def test_hydras_own_escapes_keep_their_meaning(written, meant):
    assert compose([f"name={written}"])[0].config.name == meant
