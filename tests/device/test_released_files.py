"""Test that released bundles and databases reproduce their stored results with only the SDK."""

import json
import shutil
import subprocess
import sys

import pytest

import pocketcare
from arm.check_answers import check_bundles
from pocketcare.bundle.archive import CAPABILITIES, read_bundle
from pocketcare.cli import main
from pocketcare.inference.backends import BACKENDS
from support.released import FIXTURES, RELEASED, get_stored_answer

FORMAT_DIRECTORIES = sorted(FIXTURES.parent.glob("format-*"))
FORMAT_2 = FIXTURES.with_name("format-2")
EXPECTED_RESULTS = json.loads((FORMAT_2 / "answers.json").read_text())


@pytest.mark.parametrize("backend", BACKENDS)
@pytest.mark.parametrize("directory", FORMAT_DIRECTORIES, ids=lambda directory: directory.name)
def test_released_bundles_reproduce_stored_results(directory, backend):
    if backend != "numpy" and sys.version_info[:2] != (3, 14):
        pytest.skip(
            "the device environments have no runtime; `make arm-answers` covers both on 3.11"
        )
    result = check_bundles(directory, backend)
    assert result["bundles"] == len(list(directory.glob("*.pcare"))) >= 8
    assert result["invalid_options"] == 0
    assert result["largest_error"] < 1e-5
    assert result["options"] > 100


@pytest.mark.parametrize("name", [name for name in EXPECTED_RESULTS if name != "churn"])
def test_format_2_bundle_reproduces_triage_results(name):
    model = pocketcare.load(FORMAT_2 / f"{name}.pcare")
    for case in EXPECTED_RESULTS[name]:
        for key, value in get_stored_answer(model, case["row"]).items():
            assert value == pytest.approx(case[key], abs=1e-6), key


@pytest.mark.parametrize("directory", FORMAT_DIRECTORIES, ids=lambda directory: directory.name)
def test_load_and_predict_import_no_numpy(directory):
    program = """
import sys, pocketcare
for path in sys.argv[1:]:
    model = pocketcare.load(path)
    optional_names = [field.name for field in model.inputs if field.optional]
    for row in model.made_up_rows():
        for answers in (row, row | dict.fromkeys(optional_names[:1]), dict.fromkeys(row, "?")):
            try:
                model.predict(answers).interval
            except pocketcare.InputError:
                model.dangers(answers)
print(sorted(name for name in sys.modules if name.startswith("numpy")))
"""
    command = [sys.executable, "-c", program, *directory.glob("*.pcare")]
    assert subprocess.check_output(command, text=True) == "[]\n"


def test_predict_command_imports_no_numpy_for_small_file(tmp_path):
    row = EXPECTED_RESULTS["net"][0]["row"]
    path = tmp_path / "rows.csv"
    path.write_text(f"{','.join(row)}\n{','.join(map(str, row.values()))}\n".replace("None", ""))
    command = [sys.executable, "-X", "importtime", "-m", "pocketcare.cli", "predict"]
    process = subprocess.run(
        [*command, FORMAT_2 / "net.pcare", path, "--csv"],
        capture_output=True,
        text=True,
        check=True,
    )
    assert "pocketcare.model" in process.stderr
    assert "numpy" not in process.stderr


UNRELEASED_CAPABILITIES = {
    "no_reference",
    "competing",
    "time_origin",
    "dates",
    "pairs",
    "blank_values",
    "derived",
    "join",
    "log_calendar",
}


def test_format_2_has_every_released_capability():
    released_capabilities = CAPABILITIES - UNRELEASED_CAPABILITIES
    manifests = [read_bundle(path).manifest for path in FORMAT_2.glob("*.pcare")]
    assert {
        name for manifest in manifests for name in manifest["requires"]
    } == released_capabilities
    for key in ("dangers", "band", "interval", "treated"):
        assert any(case[key] for case in EXPECTED_RESULTS["rules"])


@pytest.mark.parametrize("directory", FORMAT_DIRECTORIES, ids=lambda directory: directory.name)
def test_library_and_store_read_released_databases(directory, tmp_path):
    shutil.copytree(directory, tmp_path, dirs_exist_ok=True)
    expected_results = json.loads((directory / "answers.json").read_text())
    store = pocketcare.Store(tmp_path / "store.db")
    case = expected_results["logistic"][0]
    assert pocketcare.Library(tmp_path).load("logistic").predict(case["row"]).risk == pytest.approx(
        case["risk"]
    )
    assert store.events("a simulated learner") == [
        event | {"count": 1} for event in expected_results["churn"][0]["events"]
    ]
    assert [entry.model for entry in store.journal()] == ["logistic"]


def test_signed_bundle_is_installed_scored_and_recorded(tmp_path):
    library = pocketcare.Library(tmp_path, [(RELEASED / "test-signing.pub").read_text()])
    model = library.load(library.install(RELEASED / "signed.pcare").name)
    case = json.loads((FIXTURES / "answers.json").read_text())["logistic"][0]
    store = pocketcare.Store(tmp_path / "store.db", (RELEASED / "test-journal.pub").read_text())
    prediction = model.predict(case["row"])
    store.record(model, case["row"], prediction, case="a")
    store.record_outcome(model, "a", 1)
    export_summary = store.export(tmp_path)
    assert prediction.risk == pytest.approx(case["risk"])
    assert (export_summary.assessments, export_summary.outcomes) == (1, 1)


def test_predict_command_prints_stored_risks(tmp_path, capsys):
    cases = EXPECTED_RESULTS["trees"]
    rows_path = tmp_path / "rows.jsonl"
    rows_path.write_text("".join(json.dumps(case["row"]) + "\n" for case in cases))
    assert main(["predict", str(FORMAT_2 / "trees.pcare"), str(rows_path), "--json"]) == 0
    risks = [json.loads(line)["risk"] for line in capsys.readouterr().out.splitlines()]
    assert risks == pytest.approx([case["risk"] for case in cases], abs=1e-4)
