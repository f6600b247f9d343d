import subprocess
import sys

import pytest

LATE_CHILD = """
import multiprocessing, os, time
from visionrig.system.processes import die_with_parent

def child(parent):
    while os.getppid() == parent:
        time.sleep(0.01)
    print("orphaned", flush=True)
    die_with_parent()
    print("lived on", flush=True)

multiprocessing.get_context("fork").Process(target=child, args=(os.getpid(),)).start()
os._exit(0)
"""


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux ends a child with its parent")
def test_a_child_whose_parent_has_already_gone_dies_at_once():
    done = subprocess.run([sys.executable, "-c", LATE_CHILD], capture_output=True, text=True, timeout=60)
    assert done.stdout == "orphaned\n"


ELSEWHERE = """
import multiprocessing, os, sys, time
from visionrig.system.processes import die_with_parent

def child(ready):
    sys.platform = "darwin"
    die_with_parent()
    ready.send(True)
    time.sleep(30)
    print("lived on", flush=True)

if __name__ == "__main__":
    here, there = multiprocessing.Pipe()
    multiprocessing.get_context("spawn").Process(target=child, args=(there,)).start()
    print(here.recv(), flush=True)
    os._exit(0)
"""


def test_on_other_systems_too_a_child_ends_with_its_parent(tmp_path):
    (tmp_path / "script.py").write_text(ELSEWHERE)
    done = subprocess.run([sys.executable, "script.py"], capture_output=True, text=True, timeout=60)
    assert done.stdout == "True\n"
