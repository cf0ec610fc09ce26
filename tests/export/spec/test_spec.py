import copy
import subprocess
import sys
import tomllib
from pathlib import Path

import pandas as pd
import pytest

import pocketcare
from examples.cohorts import SPECS_DIRECTORY
from pocketcare import cli
from pocketcare_export import SpecError
from pocketcare_export.cli import main
from pocketcare_export.pipelines.init.draft import draft_spec
from pocketcare_export.spec.schema import parse_spec, read_spec
from support.factories import make_churn_spec, make_patient_spec, simulate_patients


def make_spec_with_key(key, value):
    spec = table = copy.deepcopy(make_patient_spec())
    *parent_keys, leaf_key = key.split(".")
    for name in parent_keys:
        table = table.setdefault(name, {})
    table[leaf_key] = value
    if value is None:
        del table[leaf_key]
    return spec


@pytest.mark.parametrize(
    ("key", "value", "message"),
    [
        ("techer", "sep", "techer is not a key: did you mean 'teacher'"),
        ("teacher", "xgbost", "did you mean 'xgboost'"),
        ("name", "", "name cannot be empty"),
        ("outcome.column", "", "outcome.column cannot be empty"),
        ("name", None, "name is required"),
        ("outcome.treshold", 0.2, "outcome.treshold is not a key: did you mean 'threshold'"),
        ("outcome.threshold", None, "outcome.threshold is required"),
        ("outcome.threshold", 20, "outcome.threshold cannot be 20"),
        ("features.age.rang", [1, 2], "features.age.rang is not a key: did you mean 'range'"),
        (
            "features.age.type",
            "intger",
            "features.age.type cannot be 'intger': did you mean 'integer'",
        ),
        ("features.age.range", [9, 1], r"features.age.range must be \[low, high\]"),
        ("features.age.change", "down", "features.age.safe is required with change"),
        ("features.age.values", [1], "features.age.values does not apply"),
        ("features.systolic.step", 400, "features.systolic.step has no multiple inside safe"),
        ("features.stage.values", None, "features.stage.values is required"),
        ("features.cancer.change", "up", "features.cancer.values is required"),
        ("features.died.type", "category", "'died' twice, or as the outcome"),
        ("advice.rules", [{"lower": "agee", "higher": "age"}], "did you mean 'age'"),
        (
            "advice.rules",
            [{"lowr": "age"}],
            "advice.rules.0.lowr is not a key: did you mean 'lower'",
        ),
        ("sep.encodr", "geoclip", "sep.encodr is not a key: did you mean 'encoder'"),
        ("texts.fr.down", "{champ}", "texts.fr.down must have the placeholders"),
    ],
)
def test_spec_error_names_invalid_key(key, value, message):
    with pytest.raises(SpecError, match=message):
        parse_spec(make_spec_with_key(key, value))


@pytest.mark.parametrize("path", sorted(SPECS_DIRECTORY.glob("*.toml")), ids=lambda path: path.stem)
@pytest.mark.parametrize(("encoding", "newline"), [("utf-8-sig", "\r\n"), ("utf-16", "\r")])
def test_example_specs_parse_with_any_encoding_and_newline(path, tmp_path, encoding, newline):
    copy_path = tmp_path / "spec.toml"
    copy_path.write_text(path.read_text(encoding="utf-8"), encoding=encoding, newline=newline)
    assert read_spec(copy_path) == read_spec(path)


def test_syntax_error_escapes_confusable_character(tmp_path):
    (tmp_path / "spec.toml").write_text("version = 1\nname = \u201cheart\u201d", "utf-8")
    with pytest.raises(SpecError, match=r"line 2.*\\u201cheart"):
        read_spec(tmp_path / "spec.toml")


def test_quoted_number_is_parsed_as_number():
    outcome = {"churn_gap": "21", "horizon": "30", "threshold": "0.4"}
    assert parse_spec(make_churn_spec(outcome=outcome)) == parse_spec(make_churn_spec())


# With a location feature, the default teacher would also train SEP in every fold.
FAST_TEACHER_TOML = '\n[auto]\nmodels = ["regression"]\n'


def test_init_drafts_buildable_spec(tmp_path, capsys):
    table = simulate_patients().assign(
        id=range(1200), full_name=[f"person {n}" for n in range(1200)], site="one", Lat=1.5, lon=2.5
    )
    spec_path = tmp_path / "s.toml"
    table.to_csv(data_path := tmp_path / "clinic.csv", index=False)
    assert main(["init", str(data_path), "--outcome", "died", "-o", str(spec_path)]) == 0
    text = spec_path.read_text()
    draft = tomllib.loads(text)
    assert {name: feature["type"] for name, feature in draft["features"].items()} == {
        "place": "place",
        **dict.fromkeys(["age", "systolic", "stage"], "integer"),
        **dict.fromkeys(["temperature", "lactate"], "number"),
        **dict.fromkeys(["smoker", "cancer"], "category"),
    }
    assert draft["features"]["smoker"]["values"] == ["no", "yes"]
    assert not any("change" in feature for feature in draft["features"].values())
    assert draft["outcome"]["threshold"] == pytest.approx(table.died.mean(), abs=0.02)
    assert "% of people at or above it" in text
    assert "person 1" not in text
    spec_path.write_text(text + FAST_TEACHER_TOML)
    assert (
        main(["build", str(spec_path), "--data", str(data_path), "-o", str(tmp_path / "m.pcare")])
        == 0
    )
    assert main(["init", str(data_path), "--outcome", "died", "-o", str(spec_path)]) == 2
    assert main(["init", str(data_path), "--outcome", "dide"]) == 2
    assert "did you mean 'died'" in capsys.readouterr().err


def test_init_distinguishes_row_index_from_clinical_index(tmp_path):
    table = simulate_patients().assign(shock_index=lambda rows: (90 / rows.systolic).round(2))
    table.set_index(table.index * 7).to_csv(data_path := tmp_path / "data.csv", index_label="index")
    features = tomllib.loads(draft_spec(data_path, "died"))["features"]
    assert ("shock_index" in features, "index" in features) == (True, False)


def test_init_excludes_columns_differing_only_in_case(tmp_path):
    table = simulate_patients().assign(
        AGE=lambda rows: rows.age // 10, Died=lambda rows: rows.stage
    )
    table.to_csv(data_path := tmp_path / "data.csv", index=False)
    text = draft_spec(data_path, "died")
    # The SDK would reject rows in which age and AGE differ, so neither is a feature.
    assert list(tomllib.loads(text)["features"]) == list(make_patient_spec()["features"])[1:]
    assert "Left out AGE: its name is too like age" in text
    assert "Left out Died: its name is too like died" in text
    assert "does not build" not in text
    simulate_patients().assign(AGE=lambda rows: rows.age).to_csv(data_path, index=False)
    features = tomllib.loads(draft_spec(data_path, "died"))["features"]
    assert list(features) == list(make_patient_spec()["features"])


def test_init_from_an_xlsform_builds_on_a_kobo_export(tmp_path):
    survey = [
        ("begin group", "visit", "Visit", "Visite", ""),
        ("integer", "age", "Age", "Âge", ". >= 18 and . < 111"),
        ("select_one yes_no", "smoker", "Smokes?", "Fume ?", ""),
        ("end group", "", "", "", ""),
        ("geopoint", "home", "Home", "Domicile", ""),
        ("select_multiple signs", "signs", "Signs", "Signes", ""),
        ("text", "notes", "Notes", "Notes", ""),
        ("select_one yes_no", "died", "Died", "Décès", ""),
    ]
    choices = [
        ("yes_no", "no", "No", "Non"),
        ("yes_no", "yes", "Yes", "Oui"),
        ("signs", "fever", "Fever", "Fièvre"),
    ]
    labels = ["label::English (en)", "label::French (fr)"]
    form_path, data_path, spec_path = (
        str(tmp_path / name) for name in ("form.xlsx", "export.csv", "spec.toml")
    )
    with pd.ExcelWriter(form_path) as writer:
        pd.DataFrame(survey, columns=["type", "name", *labels, "constraint"]).to_excel(
            writer, sheet_name="survey", index=False
        )
        pd.DataFrame(choices, columns=["list_name", "name", *labels]).to_excel(
            writer, sheet_name="choices", index=False
        )
    rows = simulate_patients(600)
    export_columns = {
        "visit/age": rows.age,
        "visit/smoker": rows.smoker,
        "home": [f"{-1 - systolic / 500} 36.7 0 5" for systolic in rows.systolic],
        "signs/fever": rows.temperature > 37,
        "died": rows.died.map({0: "no", 1: "yes"}),
    }
    pd.DataFrame(export_columns).to_csv(data_path, sep=";", index=False)
    assert (
        main(["init", data_path, "--outcome", "died", "--xlsform", form_path, "-o", spec_path]) == 0
    )
    Path(spec_path).write_text(
        Path(spec_path).read_text(encoding="utf-8") + FAST_TEACHER_TOML, encoding="utf-8"
    )
    assert (
        main(
            [
                "build",
                spec_path,
                "--data",
                data_path,
                "-o",
                str(tmp_path / "m.pcare"),
                "--no-report",
            ]
        )
        == 0
    )
    model = pocketcare.load(tmp_path / "m.pcare")
    age, smoker, home, fever = model.fields
    french_phrases = model.phrases("fr")
    assert (age.range, age.label, home.type) == ((18, 110), "Age", "place")
    assert (french_phrases.label(fever), french_phrases.value(smoker, 1)) == (
        "Signes: Fièvre",
        "Oui",
    )
    assert cli.main(["predict", str(tmp_path / "m.pcare"), data_path]) == 0


def test_parse_spec_imports_no_training_library():
    script = (
        "import sys; from pocketcare_export.spec.schema import parse_spec; "
        f"parse_spec({make_patient_spec(teacher='sep', tabnet={'trials': 1})}); "
        "print(*{'torch', 'xgboost', 'sklearn', 'numba', 'pandas'} & sys.modules.keys())"
    )
    assert subprocess.check_output([sys.executable, "-c", script], text=True).strip() == ""
