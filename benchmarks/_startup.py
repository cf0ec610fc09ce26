"""Run on import of the package: check the Python version and set environment variables."""

import os
import sys

if sys.version_info < (3, 14):
    sys.exit(f"The benchmark suite requires Python 3.14, got {sys.version.split()[0]}")

# Limit every library to one thread, before any of them creates its thread pool.
for name in ("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "RAYON_NUM_THREADS", "NUMBA_NUM_THREADS"):
    os.environ[name] = "1"
os.environ["ORT_DISABLE_TELEMETRY"] = "1"
