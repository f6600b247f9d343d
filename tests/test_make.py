import fnmatch
import subprocess
import sys
from pathlib import Path

import pytest

SCRIPT = Path(__file__).parents[1] / "scripts/make_venv.py"


@pytest.mark.parametrize(
    ("machine", "message"),
    [
        ("sys.version_info = (3, 9, 6)", "needs Python 3.11 to 3.13"),
        ("subprocess.call = lambda _: os.mkdir('.venv') or 1", "install python3-venv"),
    ],
)
def test_a_python_that_will_not_do_is_named_and_leaves_no_venv(machine, message):
    code = f"import os, runpy, subprocess, sys; {machine}; runpy.run_path({str(SCRIPT)!r})"
    done = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True)
    assert (done.returncode, message in done.stderr) == (1, True)
    assert not Path(".venv").exists()


def test_pytest_passes_over_no_folder_of_tests(pytestconfig):
    folders = {
        part
        for file in Path(__file__).parent.rglob("test_*.py")
        for part in file.relative_to(Path(__file__).parent).parts[:-1]
    }
    assert not [
        each for pattern in pytestconfig.getini("norecursedirs") for each in fnmatch.filter(folders, pattern)
    ]
