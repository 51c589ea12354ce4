"""Python runs this in each of the storm's services, since its folder is on their PYTHONPATH."""

import os
import sys

if os.environ.get("STORM_SABOTAGE"):
    import sabotage

    sabotage.install()
if "worker" in sys.orig_argv:
    import breakpoints

    breakpoints.install()
if os.environ.get("STORM_CLOCK"):
    import clock

    clock.install()
