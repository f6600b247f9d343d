"""What the process from which `running.Forked` forks has done beforehand."""

import forking
import running  # noqa: F401
import shortcuts

import visionrig.cli.train
import visionrig.sweeps.search.study  # noqa: F401

forking.warm_up()
shortcuts.shed_memory()
