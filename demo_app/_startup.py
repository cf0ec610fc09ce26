"""Run on import of the package: check the Python version and set environment variables."""

import os
import sys

if sys.version_info < (3, 14):
    sys.exit(f"The PocketCare app requires Python 3.14, got {sys.version.split()[0]}")

# Stop Kivy from parsing sys.argv and from writing log files on the device.
os.environ.setdefault("KIVY_NO_ARGS", "1")
os.environ.setdefault("KIVY_NO_FILELOG", "1")
