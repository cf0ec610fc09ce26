"""Run on import of the package: reject an unsupported Python version."""

import sys

if sys.version_info < (3, 14):
    sys.exit(f"pocketcare-export requires Python 3.14, got {sys.version.split()[0]}")
