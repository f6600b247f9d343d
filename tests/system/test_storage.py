"""Files that another program holds open, which Windows then refuses to replace."""

import errno
from pathlib import Path
from types import SimpleNamespace

import pytest
from running import TINY, cli, outcome, refusal

import visionrig
from visionrig.system import storage


@pytest.fixture
def held(monkeypatch):
    """For each file name, how many more times it cannot be replaced. Waiting takes no real time."""
    refusals, replace, clock = {}, Path.replace, [0.0]
    waiting = SimpleNamespace(
        monotonic=lambda: clock[0], sleep=lambda seconds: clock.append(clock.pop() + seconds)
    )
    monkeypatch.setattr(storage, "time", waiting)

    def replacing(source, target):
        if Path(target).exists() and refusals.get(Path(target).name, 0) > 0:
            refusals[Path(target).name] -= 1
            raise PermissionError(errno.EACCES, "Access is denied", str(source), None, str(target))
        return replace(source, target)

    monkeypatch.setattr(Path, "replace", replacing)
    return refusals


@pytest.mark.slow
def test_a_checkpoint_waits_for_longer_than_a_report_would_and_says_so(held, capsys):
    expected = outcome(visionrig.run(TINY).dir)
    held.update({"last.pt": round(storage.BRIEF_WAIT / 0.05) + 2, "result.json": 2})
    assert outcome(visionrig.run(TINY).dir) == expected
    assert set(held.values()) == {0}
    (warning,) = [line for line in capsys.readouterr().out.splitlines() if "Waiting for another" in line]
    assert warning.endswith("last.pt.")


@pytest.mark.slow
def test_a_report_names_the_file_to_close_and_writes_the_others(held):
    folder = visionrig.run(TINY).dir
    (folder / "report.csv").write_text("as Excel has it")
    held["report.csv"] = 10**6
    assert f"Another program has {folder / 'report.csv'} open" in refusal("report", folder)
    assert (folder / "report.csv").read_text() == "as Excel has it"
    assert (folder / "report.html").exists()
    assert not list(folder.glob(".*.partial"))
    held.clear()
    cli("report", folder)
    assert (folder / "report.csv").read_text().startswith("n,")
