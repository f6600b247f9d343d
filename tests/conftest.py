def pytest_addoption(parser):
    parser.addoption("--device", default="cpu", help="where the tests marked `device` run: cpu, cuda or mps")


def pytest_configure(config):
    """A process that only hands the tests out to others need not keep them waiting while it imports torch."""
    if hasattr(config, "workerinput") or not config.getoption("numprocesses", None):
        config.pluginmanager.import_plugin("harness")
