"""Test that the SDK imports on every supported Python and other packages reject old ones."""

import pkgutil
import subprocess
import sys
from importlib import import_module

import pytest

import pocketcare
from support.released import ROOT


def test_every_sdk_module_imports():
    names = [module.name for module in pkgutil.walk_packages(pocketcare.__path__, "pocketcare.")]
    modules = [import_module(name) for name in names if not name.endswith("__main__")]
    assert len(modules) > 100


@pytest.mark.skipif(sys.version_info >= (3, 14), reason="needs an interpreter older than 3.14")
@pytest.mark.parametrize(
    "module", ["pocketcare_export.cli", "pocketcare_kivy", "demo_app", "benchmarks", "pytest"]
)
def test_entry_point_rejects_old_interpreter_with_one_line(module):
    result = subprocess.run(
        [sys.executable, "-m", module], cwd=ROOT, capture_output=True, text=True
    )
    assert result.returncode != 0
    (line,) = (result.stdout + result.stderr).splitlines()
    assert "requires Python 3.14" in line
