import subprocess
from pathlib import Path

from running import TINY, snapshot

import visionrig
from visionrig.runs.folder import RunFolder
from visionrig.runs.provenance import git_state
from visionrig.runs.records import GitState


def git(*arguments):
    author = ["-c", "user.name=test", "-c", "user.email=test@localhost", "-c", "commit.gpgsign=false"]
    return subprocess.check_output(["git", *author, *arguments], text=True).strip()


def test_a_run_records_the_commit_and_only_the_names_of_changed_files(tmp_path, monkeypatch):
    monkeypatch.setenv("GIT_CEILING_DIRECTORIES", str(tmp_path.parent))
    assert git_state() is None
    Path("notes.txt").write_text("before\n")
    for command in (["init"], ["add", "notes.txt"], ["commit", "-m", "first"]):
        git(*command)
    Path("notes.txt").write_text("PASSWORD=hunter2\n")
    folder = RunFolder(visionrig.run(TINY).dir)
    recorded = folder.provenance().git
    assert recorded.commit == git("rev-parse", "HEAD")
    assert recorded.changed == ["notes.txt"]
    assert not any(b"hunter2" in content for content in snapshot(folder.path).values())

    released = GitState(commit=recorded.commit, diff=git("diff", "HEAD"))
    assert released.model_dump() == recorded.model_dump() | {"diff": git("diff", "HEAD")}
