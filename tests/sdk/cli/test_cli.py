import csv
import json
import os
import re
import subprocess
import sys

import duckdb
import numpy as np
import pandas as pd
import pytest

from pocketcare.cli.commands import main
from support.factories import build_test_bundle, make_patient_spec, simulate_patients
from support.released import FIXTURES, PERSON


@pytest.fixture
def input_csv(tmp_path):
    path = tmp_path / "people.csv"
    pd.DataFrame([PERSON, PERSON | {"age": 30}]).to_csv(path, sep=";", decimal=",", index=False)
    return path


def run_cli(capsys, *arguments):
    status = main([str(argument) for argument in arguments])
    return status, *capsys.readouterr()


def test_json_output_matches_api(capsys, bundle_path, model, input_csv):
    def get_first_record(*arguments):
        status, out, _ = run_cli(capsys, *arguments, bundle_path, input_csv, "--json")
        assert (status, len(out.splitlines())) == (0, 2)
        return json.loads(out.splitlines()[0])

    assert get_first_record("predict")["probabilities"] == model.predict(PERSON).probabilities
    assert get_first_record("explain")["contributions"] == model.explain(PERSON).contributions
    expected = model.advise(PERSON, locked=["smoker"]).options[0].changes
    assert get_first_record("advise", "--lock", "smoker")["options"][0]["changes"] == expected


def test_output_is_utf_8_in_any_locale(bundle_path, tmp_path):
    pd.DataFrame([PERSON | {"cancer": "нет"}]).to_csv(
        rows_path := tmp_path / "rows.csv", index=False
    )
    command = [sys.executable, "-m", "pocketcare.cli", "predict", bundle_path, rows_path, "--csv"]
    process = subprocess.run(
        command, env=os.environ | {"PYTHONIOENCODING": "cp1252"}, capture_output=True
    )
    assert (process.returncode, "'нет'" in process.stdout.decode()) == (2, True)


def test_predict_rejects_event_log_for_churn_model(capsys, tmp_path):
    (log_path := tmp_path / "log.csv").write_text("learner,time\nA,2025-01-01")
    status, _, message = run_cli(capsys, "predict", FIXTURES / "churn.pcare", log_path)
    assert (status, "features, not events" in message) == (2, True)


def test_predict_rejects_piped_input(bundle_path, input_csv):
    command = [sys.executable, "-m", "pocketcare.cli", "predict", bundle_path, "/dev/stdin"]
    process = subprocess.run(command, input=input_csv.read_bytes(), capture_output=True)
    assert (process.returncode, b"cannot be a pipe" in process.stderr) == (2, True)


def test_commands_print_human_readable_output(capsys, bundle_path, model, input_csv):
    assert (
        f"{model.predict(PERSON).risk:.1%}  high"
        in run_cli(capsys, "predict", bundle_path, input_csv)[1]
    )
    output = run_cli(capsys, "advise", bundle_path, input_csv)[1]
    assert all(line in output for line in model.advise(PERSON).options[0].lines)
    assert (
        "smoker = yes" in run_cli(capsys, "explain", bundle_path, input_csv, "--method", "lime")[1]
    )
    assert "advice: down into 110 to 150" in run_cli(capsys, "inspect", bundle_path)[1]
    assert json.loads(run_cli(capsys, "inspect", bundle_path, "--json")[1])["threshold"] == 0.3


def test_predict_reports_invalid_row_and_scores_others(capsys, bundle_path, input_csv):
    input_csv.write_text(input_csv.read_text().replace("70;", "999;", 1))
    status, out, err = run_cli(capsys, "predict", bundle_path, input_csv, "--json")
    rejected_record, scored_record = map(json.loads, out.splitlines())
    assert (status, rejected_record["problems"][0]["code"]) == (2, "out_of_range")
    assert "risk" in scored_record
    assert "line 2: age" in err


def test_cli_exits_with_2_on_invalid_input(capsys, bundle_path, input_csv):
    for arguments, message in (
        (("predict", input_csv, input_csv), "not a bundle"),
        (("predict", bundle_path, "absent.csv"), "cannot read absent.csv"),
        (("advise", bundle_path, input_csv, "--method", "bset"), "did you mean 'best'"),
    ):
        status, out, err = run_cli(capsys, *arguments)
        assert (status, out) == (2, "")
        assert message in err
    input_csv.write_text("age,smoker\n70,yes\n")
    assert "there is no column 'systolic'" in run_cli(capsys, "predict", bundle_path, input_csv)[2]


def test_bench_reports_device_and_fails_over_budget(capsys, trees_path, tmp_path):
    command = ("bench", trees_path, "--seconds", "0.01")
    status, out, _ = run_cli(
        capsys, *command, "--budget", "predict=9999", "-o", tmp_path / "b.json"
    )
    results = json.loads((tmp_path / "b.json").read_text())
    assert (status, results["device"]["numpy"]) == (0, np.__version__)
    assert list(results["backends"]) == ["numpy", "onnx", "tflite"]
    assert list(results["backends"]["onnx"]) == [
        "start_ms",
        "peak_mb",
        "predict",
        "explain",
        "advise",
    ]
    assert "tflite: cold start" in out
    status, _, err = run_cli(capsys, *command, "--backend", "numpy", "--budget", "memory=1")
    assert (status, "over its budget of 1" in err) == (1, True)
    assert run_cli(capsys, *command, "--budget", "plan=5")[0] == 2


@pytest.mark.parametrize("suffix", ["jsonl", "xlsx", "parquet", "csv.gz"])
def test_predict_output_is_identical_across_input_formats(capsys, bundle_path, tmp_path, suffix):
    rows = simulate_patients(50).assign(lactate=lambda rows: rows.lactate + 0.001)
    file = tmp_path / f"rows.{suffix}"
    rows.to_csv(tmp_path / "clean.csv", index=False)
    {
        "jsonl": lambda: rows.to_json(file, orient="records", lines=True),
        "xlsx": lambda: rows.to_excel(file, startrow=2),
        "parquet": lambda: duckdb.from_df(rows).write_parquet(str(file)),
        "csv.gz": lambda: rows.to_csv(file, sep="\t", na_rep="n/a", encoding="utf-16"),
    }[suffix]()
    status, out, err = run_cli(capsys, "predict", bundle_path, tmp_path / "clean.csv")
    line_offset = {"jsonl": -1, "xlsx": 2, "parquet": -1, "csv.gz": 0}[suffix]
    out = re.sub(r"(?m)^( +\d+) +(\d+)", lambda row: f"{row[1]}{int(row[2]) + line_offset:>7}", out)
    assert run_cli(capsys, "predict", bundle_path, file) == (status, out, err)


def test_predict_continues_after_malformed_row(capsys, bundle_path, input_csv):
    header, first_line, second_line = input_csv.read_text().splitlines()
    input_csv.write_text("\n".join([header, first_line, f"{first_line};9", second_line]))
    status, out, err = run_cli(capsys, "predict", bundle_path, input_csv, "--json")
    assert (status, ["risk" in line for line in out.splitlines()]) == (2, [True, False, True])
    assert "line 3: this row has 8 cells" in err


@pytest.mark.parametrize("command", ["predict", "explain", "advise"])
def test_csv_output_escapes_spreadsheet_formulas(capsys, tmp_path, command):
    spec = make_patient_spec()
    table = simulate_patients().rename(columns={"age": "=cmd()"})
    spec["features"]["=cmd()"] = spec["features"].pop("age")
    path, _ = build_test_bundle(tmp_path, spec, table)
    table.loc[0, "=cmd()"] = 999
    table.loc[1, "cancer"] = "x;@SUM(1)"
    table[:20].to_csv(tmp_path / "rows.csv", index=False)
    capsys.readouterr()
    out = run_cli(capsys, command, path, tmp_path / "rows.csv", "--csv")[1]
    rows = list(csv.reader(out.splitlines()))
    assert {len(row) for row in rows} == {len(rows[0])}
    assert rows[1][-1].startswith("'=cmd(): 999")
    assert not re.search(r'(^|[,;])"?[=@]', out, re.MULTILINE)


TREES_BUNDLE = FIXTURES / "trees.pcare"
HEADER = "age,systolic,temperature,lactate,smoker,cancer,stage,shift"
ROW_SUFFIX = "37,1.5,no,no,1,0"


def run_cli_on_text(capsys, tmp_path, text, *options, command="predict", encoding="utf-8"):
    (file := tmp_path / "rows.csv").write_text(text, encoding)
    return run_cli(capsys, command, TREES_BUNDLE, file, *options)


@pytest.mark.parametrize("command", ["predict", "explain", "advise"])
def test_output_includes_line_number_and_keep_columns(capsys, tmp_path, command):
    text = f"Title\nID,{HEADER}\n1.250,60,120,{ROW_SUFFIX}\n,,\n007,x,180,{ROW_SUFFIX}\n"
    text += f'"980,5",30,110,{ROW_SUFFIX}\n'
    expected = [(3, "1.250", "60"), (5, "007", "x"), (6, "980,5", "30")]

    def get_output_lines(*format_flags):
        options = ("--keep", "id", "--keep", "age", *format_flags)
        return run_cli_on_text(capsys, tmp_path, text, *options, command=command)[1].splitlines()

    records = map(json.loads, get_output_lines("--json"))
    assert [(r["line"], r["keep"]["id"], r["keep"]["age"]) for r in records] == expected
    age_column = "file age" if command == "explain" else "age"
    rows = {
        (int(r["line"]), r["id"], r[age_column]) for r in csv.DictReader(get_output_lines("--csv"))
    }
    assert sorted(rows) == expected
    matches = re.findall(
        r"^ +\d +(\d) .* id: (\S+)  age: (\S+)$", "\n".join(get_output_lines()), re.MULTILINE
    )
    assert [(int(line), *kept_cells) for line, *kept_cells in matches] == expected


def test_keep_escapes_formulas_and_control_characters(capsys, tmp_path):
    cells = ["=cmd()", "\t@SUM(1)", "a;+1", "\x1b[2Jx\u202e", "-1.5", "-1+2"]
    text = f"risk,{HEADER}\n" + "".join(f"{cell},60,120,{ROW_SUFFIX}\n" for cell in cells)
    out = run_cli_on_text(capsys, tmp_path, text, "--keep", "risk", "--csv")[1]
    kept_cells = [row["file risk"] for row in csv.DictReader(out.splitlines())]
    assert kept_cells == ["'=cmd()", "' @SUM(1)", "a;'+1", " [2Jx ", "-1.5", "'-1+2"]
    for format_flags in ([], ["--json"]):
        out = run_cli_on_text(capsys, tmp_path, text, "--keep", "risk", *format_flags)[1]
        assert out.replace("\n", "").isprintable()
    status, out, err = run_cli_on_text(capsys, tmp_path, text, "--keep", "rsk")
    assert (status, out, "did you mean 'risk'" in err) == (2, "", True)


@pytest.mark.parametrize("row", ["60,x,{}", "60,120,{},9", '60,"120,{}'])
def test_output_never_reports_rejected_row_as_low(capsys, tmp_path, row):
    def get_output_lines(*format_flags, command="predict"):
        text = f"{HEADER}\n60,120,{ROW_SUFFIX}\n{row.format(ROW_SUFFIX)}\n"
        return run_cli_on_text(capsys, tmp_path, text, *format_flags, command=command)[
            1
        ].splitlines()

    *_, rejected_record = csv.DictReader(get_output_lines("--csv"))
    assert (rejected_record["risk"], rejected_record["high"], bool(rejected_record["error"])) == (
        "",
        "True",
        True,
    )
    assert json.loads(get_output_lines("--json")[-1])["high"] is True
    assert get_output_lines()[-1].split()[:3] == ["2", "3", "refused:"]
    assert json.loads(get_output_lines("--json", command="advise")[-1])["status"] == "refused"


@pytest.mark.parametrize("name", ["acid", "lactat", ""])
def test_missing_column_requires_blank_option(capsys, tmp_path, name):
    text = f"{HEADER.replace('lactate', name)}\n60,120,{ROW_SUFFIX}\n"
    status, out, err = run_cli_on_text(capsys, tmp_path, text)
    assert (status, out, "'lactate'" in err) == (2, "", True)
    assert "--blank" in err or "did you mean" in err
    expected = run_cli_on_text(
        capsys, tmp_path, f"{HEADER}\n60,120,{ROW_SUFFIX.replace('1.5', '')}\n", "--json"
    )
    assert run_cli_on_text(capsys, tmp_path, text, "--blank", "Lactate", "--json") == expected
    assert expected[0] == 0
    assert (
        "unknown field 'weight'" in run_cli_on_text(capsys, tmp_path, text, "--blank", "weight")[2]
    )


@pytest.mark.parametrize("names", [("age", "age"), ("age", "Age"), ("AGE", "Age")])
def test_predict_rejects_conflicting_duplicate_columns(capsys, tmp_path, names):
    header = HEADER.replace("age", ",".join(names), 1)
    text = f"{header}\n60,60.0,120,{ROW_SUFFIX}\n60,6,120,{ROW_SUFFIX}\n"
    status, out, err = run_cli_on_text(capsys, tmp_path, text, "--json")
    assert (status, ["risk" in json.loads(line) for line in out.splitlines()]) == (2, [True, False])
    assert re.search("line 3: .*differ", err)


@pytest.mark.parametrize("command", ["predict", "explain", "advise"])
def test_encoding_option_decodes_input(capsys, tmp_path, command):
    def run_with_encoding(encoding_name):
        text = f"town,{HEADER}\nŁódź,60,120,{ROW_SUFFIX}\n"
        options = ("--keep=town", "--encoding", encoding_name)
        return run_cli_on_text(capsys, tmp_path, text, *options, command=command, encoding="cp1250")

    assert "town: Łódź" in run_with_encoding("cp1250")[1]
    status, out, err = run_with_encoding("polish")
    assert (status, out, "unknown encoding 'polish'" in err) == (2, "", True)
