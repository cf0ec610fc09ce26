"""Test that each command imports only the large libraries that it uses."""

import gc
import subprocess
import sys

import pytest
import tomlkit

from pocketcare_export.cli import main
from support.factories import make_patient_spec, simulate_patients

SETTINGS = {
    "trees": {"teacher": "xgboost"},
    "regression": {"teacher": "auto", "auto": {"models": ["regression"]}},
    "local": {"teacher": "local", "local": {"models": ["logistic"], "repeats": 1, "jobs": 1}},
    "sep": {"teacher": "sep", "folds": 0, "advice": {"refits": 0}},
}
# The last line is a positive control: importing the MLP must import torch.
BUILD_SCRIPT = """
import sys, pocketcare_export
for name in sys.argv[1:]:
    pocketcare_export.build(f"{name}.toml", "table.csv", "model.pcare")
    print(name, "torch" in sys.modules)
import pocketcare_export.teachers.neural.mlp
print("mlp", "torch" in sys.modules)
"""
COMMAND_SCRIPT = """
import sys
from pocketcare_export.cli import main
assert main(sys.argv[1:]) == 0
print(*sys.modules)
"""


@pytest.fixture
def table_directory(tmp_path):
    table = simulate_patients(400)
    outcome_column = make_patient_spec()["outcome"]["column"]
    # Rows without an outcome make the audit run its significance tests.
    table[outcome_column] = table[outcome_column].mask(table.index < 30)
    table.to_csv(tmp_path / "table.csv", index=False)
    return tmp_path


def list_imported_modules(directory, *arguments):
    command = [sys.executable, "-c", COMMAND_SCRIPT, *arguments]
    return set(subprocess.check_output(command, cwd=directory, text=True).split())


def test_build_imports_torch_only_for_a_torch_network(table_directory):
    for name, settings in SETTINGS.items():
        (table_directory / f"{name}.toml").write_text(tomlkit.dumps(make_patient_spec(**settings)))
    command = [sys.executable, "-c", BUILD_SCRIPT, *SETTINGS]
    output = subprocess.check_output(command, cwd=table_directory, text=True)
    assert output.splitlines() == [*(f"{name} False" for name in SETTINGS), "mlp True"]


def test_init_imports_no_training_library(table_directory):
    outcome = make_patient_spec()["outcome"]
    arguments = "--outcome", outcome["column"], "--bad", str(outcome["bad"][0])
    modules = list_imported_modules(
        table_directory, "init", "table.csv", "-o", "a.toml", *arguments
    )
    assert "A trial model puts" in (table_directory / "a.toml").read_text()
    assert "pandas" in modules
    assert not modules & {"duckdb", "matplotlib", "numba", "onnx", "scipy", "sklearn", "torch"}


def test_default_build_imports_no_unused_library(table_directory):
    (table_directory / "a.toml").write_text(tomlkit.dumps(make_patient_spec(teacher="auto")))
    modules = list_imported_modules(
        table_directory, "build", "a.toml", "--data", "table.csv", "-o", "a.pcare"
    )
    assert "jinja2" in modules
    assert not modules & {"matplotlib", "optuna", "sklearn.compose", "sklearn.ensemble", "torch"}


def test_failed_command_leaves_garbage_collection_enabled(tmp_path):
    assert main(["build", str(tmp_path / "absent.toml"), "-o", str(tmp_path / "a.pcare")])
    assert gc.isenabled()
