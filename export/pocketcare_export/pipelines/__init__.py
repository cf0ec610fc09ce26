"""One package for each command: `init`, `build`, `evaluate` and `recalibrate`, and `collect`."""
