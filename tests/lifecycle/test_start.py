import subprocess
from pathlib import Path

from running import TINY

import visionrig
from visionrig.runs.folder import RunFolder
from visionrig.runs.provenance import git_state


def git(*arguments):
    author = ["-c", "user.name=test", "-c", "user.email=test@localhost", "-c", "commit.gpgsign=false"]
    return subprocess.check_output(["git", *author, *arguments], text=True).strip()


def test_a_run_records_the_commit_and_the_changes_of_its_repository(tmp_path, monkeypatch):
    monkeypatch.setenv("GIT_CEILING_DIRECTORIES", str(tmp_path.parent))
    assert git_state() is None
    Path("notes.txt").write_text("before\n")
    for command in (["init"], ["add", "notes.txt"], ["commit", "-m", "first"]):
        git(*command)
    Path("notes.txt").write_text("after\n")
    recorded = RunFolder(visionrig.run(TINY).dir).provenance().git
    assert recorded.commit == git("rev-parse", "HEAD")
    assert "-before\n+after" in recorded.diff
