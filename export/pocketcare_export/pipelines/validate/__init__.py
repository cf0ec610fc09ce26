"""External validation of a bundle on local data: `evaluate` and `recalibrate`."""
