"""Run each call on the target between markers for the qemu plugin, and print its name.

Usage: python count_calls.py BUNDLE...

Input rows come from a JSON file next to the bundle if there is one, and are synthetic otherwise.
"""

import json
import os
import sys
from pathlib import Path

import pocketcare
from pocketcare.latency import build_workloads

MARKER = 0x7CA5E000
MAX_ROW_COUNT = 15

for path in sys.argv[1:]:
    for operation, (call, rows) in build_workloads(pocketcare.load(path, "numpy")).items():
        if (rows_path := Path(path).with_suffix(".json")).exists():
            rows = json.loads(rows_path.read_text())
        call(rows[0])
        for row in rows[:MAX_ROW_COUNT]:
            print(path, operation, sep="\t")
            os.isatty(MARKER)
            call(row)
            os.isatty(MARKER)
