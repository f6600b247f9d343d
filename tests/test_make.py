import fnmatch
import shutil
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


def test_the_page_of_figures_shows_the_table_of_results_and_a_new_result_replaces_its_row(monkeypatch):
    monkeypatch.syspath_prepend(SCRIPT.parents[1] / "benchmarks")
    import results

    page, rows = results.PAGE.read_text("utf-8"), results.read_results()
    assert results.render_page() == page, "run: python benchmarks/results.py"
    assert all(f"| {row.work} | {row.visionrig} |" in page and row.method and row.processor for row in rows)
    for name in ("PAGE", "TABLE"):
        monkeypatch.setattr(results, name, Path(shutil.copy(getattr(results, name), ".")))
    results.store(newer := rows[1]._replace(visionrig="quicker", processor="another"))
    assert results.read_results() == [rows[0], newer, *rows[2:]]
    assert "; another:" in results.PAGE.read_text("utf-8")
    assert rows[1].visionrig not in results.PAGE.read_text("utf-8")
