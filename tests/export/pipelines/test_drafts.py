"""Test that `init` writes a buildable draft spec for any column contents."""

import tomllib

import numpy as np
import pandas as pd
import pytest

from pocketcare_export import ExportError
from pocketcare_export.data.table_dataset import load_dataset
from pocketcare_export.findings import Findings
from pocketcare_export.pipelines.init.draft import draft_spec
from pocketcare_export.spec.schema import parse_spec
from support.factories import simulate_patients

ROW_INDEXES = np.arange(600)
BASE_FEATURES = set(simulate_patients().columns) - {"died"}


@pytest.fixture
def run_draft(tmp_path):
    """Return a function that drafts a spec and returns its text, parsed keys and loaded cohort."""

    def draft_and_load(table, outcome="died", survey=None, choices=(), **options):
        table.to_csv(path := tmp_path / "data.csv", index=False, encoding=options.get("encoding"))
        form_path = survey and write_xlsform(tmp_path / "form.xlsx", survey, choices)
        text = draft_spec(path, outcome, form_path, **options)
        dataset = load_dataset(parse_spec(spec := tomllib.loads(text)), path, None, Findings())
        return text, spec, dataset.train.concatenate_rows(dataset.validation, dataset.test)

    return draft_and_load


def write_xlsform(path, survey, choices):
    columns = ["type", "name", "label", "constraint", "calculation", "parameters"]
    sheets = {
        "survey": pd.DataFrame([dict(zip(columns, row, strict=False)) for row in survey]),
        "choices": pd.DataFrame(choices, columns=["list_name", "name", "label"]),
        "settings": pd.DataFrame({"allow_choice_duplicates": ["yes"]}),
    }
    with pd.ExcelWriter(path) as writer:
        for name, sheet in sheets.items():
            sheet.to_excel(writer, sheet_name=name, index=False)
    return path


def test_draft_declares_sentinels_as_missing_not_bad_outcome(run_draft):
    sentinels = {"age": "UNK", "systolic": 999, "temperature": ".a", "stage": -9, "cancer": "---"}
    table = simulate_patients(600).astype(object)
    for start, (name, sentinel) in enumerate((sentinels | {"died": "."}).items()):
        table.loc[start::10, name] = sentinel
    _, spec, cohort = run_draft(table)
    missing_values = {
        name: feature["missing"] for name, feature in spec["features"].items() if name in sentinels
    }
    assert missing_values == {
        name: [sentinel] for name, sentinel in (sentinels | {"age": "unk"}).items()
    }
    assert (spec["outcome"]["bad"], spec["outcome"]["missing"], len(cohort)) == (["1"], ["."], 540)
    assert [field.type for field in cohort.fields[:3]] == ["integer", "integer", "number"]


def test_draft_summarizes_columns_without_individual_values(run_draft):
    table = simulate_patients(600).astype({"systolic": object})
    table.loc[4, "systolic"] = "12O/80"
    table.loc[5, "age"] = 107
    text, spec, cohort = run_draft(table)
    low, high = cohort.fields[0].seen
    assert f"From {low:g} to {high:g}" in text
    assert "% blank" in text.partition("[features.lactate]")[2].partition("[")[0]
    assert "1 cells cannot be read, first on line 6" in text
    assert (spec["blank_bad_cells"], len(cohort)) == (True, 600)
    assert "107" not in text
    assert "12O" not in text


UNUSABLE_COLUMNS = {
    "sim_card": [f"8925{10**14 + index * 7919}" for index in ROW_INDEXES],
    "reach_on": 254_700_000_000 + ROW_INDEXES * 7919 % 99_991,
    "row_num": np.minimum(ROW_INDEXES, 593),
    "seen": 20240101 + ROW_INDEXES % 28,
    "visited": [f"{1 + index % 12}/03/2024" for index in ROW_INDEXES],
    "SubmitterName": np.array(["Amina", "Joy", "Ali"])[ROW_INDEXES % 3],
    "nurse_name": np.array(["Amina", "Joy", "Ali"])[ROW_INDEXES % 3],
    "who": [f"{'ABCDE'[index % 5]}mina Oko{'bcdfgh'[index % 6]}o" for index in ROW_INDEXES],
    "comments": [
        f"Amina is positive, call {index}" if index % 10 == 0 else "none" for index in ROW_INDEXES
    ],
    "extra": [f"Amina {index}" if index % 10 == 0 else "ab"[index % 2] for index in ROW_INDEXES],
    "cycles": np.where(simulate_patients(600).died, 15 + ROW_INDEXES % 20, 45),
    "empty": "",
}


@pytest.mark.parametrize("name", UNUSABLE_COLUMNS)
def test_draft_excludes_and_names_unusable_column(run_draft, name):
    text, spec, cohort = run_draft(simulate_patients(600).assign(**{name: UNUSABLE_COLUMNS[name]}))
    assert (set(spec["features"]), len(cohort)) == (BASE_FEATURES, 600)
    assert f"Left out {name}: " in text
    assert "mina" not in text


def test_draft_detects_person_group_and_coded_categories(run_draft):
    table = simulate_patients(600).assign(
        subject_id=1000 + ROW_INDEXES % 150,
        cluster_number=ROW_INDEXES % 15,
        household_number=ROW_INDEXES % 75,
        race=ROW_INDEXES // 7 % 5,
        diagnosis=np.array(["01", "02", "10"])[ROW_INDEXES // 11 % 3],
    )
    text, spec, cohort = run_draft(table)
    assert (spec["person"], spec["group"]) == ("subject_id", "cluster_number")
    extra_types = {
        name: table["type"] for name, table in spec["features"].items() if name not in BASE_FEATURES
    }
    assert extra_types == {"race": "category", "diagnosis": "category"}
    assert "If they are codes" in text.partition("[features.stage]")[2].partition("[")[0]
    assert len(set(cohort.person)) == 150


def test_draft_treats_repeated_value_of_one_person_as_rare(run_draft):
    table = simulate_patients(600).assign(
        patient=[f"Amina {max(index // 3, 4)}" for index in ROW_INDEXES]
    )
    table.loc[:14, "cancer"] = "kaposi"
    text, spec, _ = run_draft(table)
    assert spec["person"] == "patient"
    assert "kaposi" not in text
    assert "Amina" not in text


def test_draft_excludes_duplicate_headers_and_totals_row(run_draft):
    table = simulate_patients(600)
    for column_index in (2, 5):
        table.insert(
            column_index,
            "Complete?",
            np.where(ROW_INDEXES % column_index, "Complete", "No"),
            allow_duplicates=True,
        )
    table = table.astype(object)
    table.loc[600] = [
        table.iloc[:, column_index].sum() if column_index in (0, 1) else ""
        for column_index in range(10)
    ]
    text, spec, cohort = run_draft(table)
    assert (set(spec["features"]), len(cohort)) == (BASE_FEATURES, 600)
    assert "line 602 is a row of totals" in text


def test_draft_sets_threshold_for_rare_outcome(run_draft):
    table = simulate_patients(60_000)[["age", "systolic", "temperature"]].assign(died=0)
    table.loc[::5000, "died"] = 1
    assert run_draft(table)[1]["outcome"]["threshold"] == pytest.approx(12 / 60_000, rel=0.25)


def test_draft_is_written_for_unbuildable_table(tmp_path, capsys):
    simulate_patients(45).to_csv(path := tmp_path / "data.csv", index=False)
    assert "does not build yet" in draft_spec(path, "died")
    assert "needs 50 people" in capsys.readouterr().err


def test_draft_records_and_uses_encoding(run_draft):
    values = ["да", "нет"]
    table = simulate_patients(600).assign(smoker=np.array(values)[ROW_INDEXES % 2])
    _, spec, cohort = run_draft(table, encoding="cp1251")
    assert (spec["encoding"], list(cohort.fields[4].values)) == ("cp1251", values)


AGE_QUESTION = ("integer", "age", "How old?")
WARD_CHOICES = [("w", code, f"Ward {code}") for code in (1, 2, 3)]


@pytest.mark.parametrize(
    ("choices", "cell_format", "values"),
    [
        (WARD_CHOICES, "Ward {}", ("Ward 1", "Ward 2", "Ward 3")),
        ([*WARD_CHOICES, ("w", -1, "Skipped"), ("w", -1, "Not asked")], "{}", ("1", "2", "3")),
        ([("w", code, f"Ward {code}") for code in range(1, 401)], "{}", ("1", "2", "3")),
        (WARD_CHOICES, "Room {}", None),
    ],
)
def test_draft_succeeds_with_irregular_xlsform_choices(run_draft, choices, cell_format, values):
    table = simulate_patients(600).assign(ward=lambda cohort: cohort.stage.map(cell_format.format))
    text, _, cohort = run_draft(
        table, survey=[AGE_QUESTION, ("select_one w", "ward", "Ward")], choices=choices
    )
    assert len(cohort) == 600
    assert cohort.fields[1].values[:3] == values if values else "Left out ward: its cells" in text


def test_draft_reads_kobo_export_with_labels(run_draft):
    rows = simulate_patients(600)
    survey = [AGE_QUESTION, ("select_one yn", "smoker", "Smokes?")]
    survey += [("select_multiple s", "signs", "Signs"), ("select_one yn", "died", "Died?")]
    choices = [("yn", 1, "Yes"), ("yn", 0, "No"), ("s", "fever", "High fever")]
    export_table = {
        "How old?": rows.age,
        "Smokes?": rows.smoker.str.title(),
        "Signs/High fever": 1 * (rows.temperature > 37),
        "Died?": rows.died.map({0: "No", 1: "Yes"}),
    }
    _, spec, cohort = run_draft(pd.DataFrame(export_table), "Died?", survey, choices)
    assert list(spec["features"]) == list(export_table)[:3]
    assert cohort.x.sum(0).tolist() == [
        rows.age.sum(),
        (rows.smoker == "no").sum(),
        (rows.temperature > 37).sum(),
    ]


@pytest.mark.parametrize("outcome", ["died", "v-died"])
def test_draft_reads_odk_central_export_with_xlsform(run_draft, outcome):
    rows = simulate_patients(600).assign(
        systolic=lambda rows: rows.systolic.mask(ROW_INDEXES % 12 == 1, 999)
    )
    survey = [
        ("begin_group", "v", "Visit"),
        AGE_QUESTION,
        ("integer", "systolic", "SBP", "(. >= 50 and . <= 260) or . = 999"),
        ("calculate", "lactate", None, None, "${age} div 2"),
        ("range", "stage", "Stage", None, None, "start=0 end=4 step=1"),
        ("select_multiple_from_file s.csv", "signs", "Signs"),
        ("integer", "died", "Died"),
        ("end_group",),
    ]
    review_states = np.where(ROW_INDEXES % 5, "approved", "rejected")
    export_table = rows.add_prefix("v-").assign(
        SubmissionDate="x", KEY=ROW_INDEXES, ReviewState=review_states, Edits=ROW_INDEXES % 3
    )
    text, spec, cohort = run_draft(export_table, outcome, survey, bad=["1"])
    features = spec["features"]
    assert (list(features), len(cohort)) == (["age", "systolic", "lactate", "stage"], 480)
    assert (features["systolic"]["range"], features["systolic"]["missing"]) == ([50, 260], [999])
    assert features["stage"]["range"] == [0, 4]
    assert "Left out signs" in text
    assert not {"ReviewState", "Edits", "KEY"} & set(
        run_draft(export_table, "v-died", bad=["1"])[1]["features"]
    )


def test_numeric_outcome_draft_requires_cutoff(tmp_path):
    table = simulate_patients(300).assign(seen_by=["Ama", "Kofi", "Esi"] * 100)
    table["weight"] = np.random.default_rng(0).integers(1500, 4500, 300)
    table.to_csv(tmp_path / "t.csv", index=False)
    text = draft_spec(tmp_path / "t.csv", "weight")
    assert "Kofi" not in text
    with pytest.raises(ExportError, match="CUT_OFF"):
        load_dataset(parse_spec(tomllib.loads(text)), table, None, Findings())
    spec = parse_spec(tomllib.loads(text.replace("CUT_OFF", "2500")))
    assert (
        load_dataset(spec, table, None, Findings()).teaching.y.sum() == (table.weight < 2500).sum()
    )


@pytest.mark.parametrize("number_format", ["{:,}", "{} sacks", "{}/80"])
def test_draft_excludes_formatted_numbers_with_reason(run_draft, number_format):
    weights = np.random.default_rng(0).integers(1500, 4500, 300)
    text = run_draft(
        simulate_patients(300).assign(weight=[number_format.format(grams) for grams in weights])
    )[0]
    assert "Left out weight: its numbers have units" in text


@pytest.mark.parametrize("infant_age", ["6m", "6 months", "3+4"])
def test_draft_does_not_guess_unit_of_plain_numbers(run_draft, infant_age):
    table = simulate_patients(300).astype({"age": object})
    table.loc[:4, "age"] = infant_age
    text, spec, _ = run_draft(table)
    assert "unit" not in spec["features"]["age"]
    assert "5 cells cannot be read" in text


def test_nul_padding_does_not_create_category(run_draft):
    table = simulate_patients(300)
    table.loc[0, "cancer"] += "\0"
    cancer = next(field for field in run_draft(table)[2].fields if field.name == "cancer")
    assert cancer.values == ("metastatic", "no", "yes")
