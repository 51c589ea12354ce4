"""What a worker does with one step of a plan. Each module imports its own libraries, and this one none."""
