"""What the process from which `running.Forked` forks has done beforehand."""

import running  # noqa: F401
import shortcuts

import visionrig.cli.train
import visionrig.sweeps.search  # noqa: F401

shortcuts.warm_up()
shortcuts.shed_memory()
