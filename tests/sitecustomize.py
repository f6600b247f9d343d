"""Python runs this at the start of each process that a test starts, as this folder is on their path.

The garbage collector would otherwise take a quarter of the time that importing torch and exiting need.
"""

import atexit
import gc

gc.set_threshold(200_000)
atexit.register(gc.freeze)
