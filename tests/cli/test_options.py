import os
import select
import subprocess
import sys
from pathlib import Path

import pytest
from running import cli


@pytest.mark.parametrize(
    ("line", "word", "expected"),
    [
        ("visionrig pre", "pre", ["preview ", "predict "]),
        ("visionrig list sch", "sch", ["schedule "]),
        ("visionrig train dataset=cifar", "cifar", ["cifar10", "cifar100"]),
        ("visionrig train -m aug=none,letter", "aug=none,letter", ["aug=none,letterbox"]),
        ("visionrig train task=continual task.mem", "task.mem", ["task.memory="]),
        ("visionrig train +dataset@sets.target=usp", "usp", ["usps"]),
        ("visionrig train dataset.root=", "", []),
        ("visionrig eval ", "", []),
    ],
)
def test_commands_groups_options_and_keys_are_offered(line, word, expected, monkeypatch, capsys):
    monkeypatch.setenv("COMP_LINE", line)
    cli("completion", "--", "visionrig", word, "")
    assert capsys.readouterr().out.splitlines() == expected


@pytest.mark.posix
def test_it_works_in_bash():
    terminal, inside = os.openpty()
    env = {
        **os.environ,
        "PATH": f"{Path(sys.executable).parent}:{os.environ['PATH']}",
        "HISTFILE": os.devnull,
    }
    streams = dict.fromkeys(("stdin", "stdout", "stderr"), inside)
    with subprocess.Popen(["bash", "--norc", "-i"], env=env, start_new_session=True, **streams) as shell:
        os.write(terminal, b'eval "$(visionrig completion)"\nvisionrig stat\tdataset')
        os.write(terminal, b"=fashion_mn\t")
        seen = b""
        while (
            b"stats dataset=fashion_mnist" not in seen.replace(b"\a", b"")
            and select.select([terminal], [], [], 60)[0]
        ):
            seen += os.read(terminal, 1000)
        shell.kill()
    os.close(terminal), os.close(inside)
    assert b"stats dataset=fashion_mnist" in seen.replace(b"\a", b"")
