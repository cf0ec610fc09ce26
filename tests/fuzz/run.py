"""Run coverage-guided fuzzing: python tests/fuzz/run.py TARGET [libFuzzer options].

TARGET is bundle, spec, rows, expressions or collected.
"""

import sys
import warnings
from importlib import import_module
from pathlib import Path
from pkgutil import walk_packages

import atheris

sys.path.append(str(Path(__file__).parents[1]))
PARSER_PACKAGES = [f"pocketcare_export.{name}" for name in ("spec", "data", "pipelines.collect")]

with atheris.instrument_imports(include=["pocketcare", *PARSER_PACKAGES]):
    from fuzz.targets import TARGETS

    # The SDK imports most modules lazily, so import them now while instrumentation is active.
    for module in walk_packages(import_module("pocketcare").__path__, "pocketcare."):
        if not module.name.endswith("__main__"):
            import_module(module.name)

warnings.simplefilter("ignore")
# Under atheris only, each loaded bundle retains about 0.5 MB.
options = ["-len_control=0", "-max_len=200", "-timeout=20", "-rss_limit_mb=16000"]
atheris.Setup([sys.argv[0], *options, *sys.argv[2:]], TARGETS[sys.argv[1]])
atheris.Fuzz()
