"""Example specs, data simulators and the demo script."""
