"""Print each published score's maximum error on the target.

Usage: python check_scores.py DIRECTORY BACKEND
"""

import json
import runpy
import sys
from pathlib import Path

import pocketcare

ORACLE_PATH = Path(__file__).parents[1] / "tests" / "support" / "published_scores.py"

if __name__ == "__main__":
    compute_max_error = runpy.run_path(str(ORACLE_PATH))["compute_max_error"]
    errors = {
        path.stem: compute_max_error(pocketcare.load(path, sys.argv[2]), path.stem)
        for path in sorted(Path(sys.argv[1]).glob("*.pcare"))
    }
    print(json.dumps(errors))
