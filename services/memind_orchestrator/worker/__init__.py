"""The worker: claims jobs, and runs each through an adapter or as a step of a plan."""
