import gc
import os
import sys


def pytest_addoption(parser):
    parser.addoption("--device", default="cpu", help="where the tests marked `device` run: cpu, cuda or mps")


def pytest_configure(config):
    """A process that only hands the tests out to others need not keep them waiting while it imports torch."""
    os.environ["NO_ALBUMENTATIONS_UPDATE"] = "1"  # It would look for a newer version of itself.
    if config.getoption("device") == "cpu":  # `auto` must choose the same on a machine that has a GPU.
        os.environ["CUDA_VISIBLE_DEVICES"] = ""
    if hasattr(config, "workerinput") or not config.getoption("numprocesses", None):
        # Tests run side by side, so a thread that spins while it waits takes the core of another test.
        os.environ.update(OMP_WAIT_POLICY="PASSIVE", OPENBLAS_NUM_THREADS="1")
        sys.dont_write_bytecode = False  # pytest would otherwise rewrite every test's assertions each time.
        gc.disable()  # until the tests have been collected, as imports make hardly any garbage
        config.pluginmanager.import_plugin("harness")
