"""Test how a build handles each kind of data quality issue."""

import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import roc_auc_score

from pocketcare_export import ExportError
from pocketcare_export.data.table_dataset import load_dataset
from pocketcare_export.evaluation.validity_checks import check_data_validity
from pocketcare_export.findings import Findings
from pocketcare_export.spec.schema import parse_spec
from support.factories import (
    make_patient_spec,
    make_survival_spec,
    simulate_patients,
    simulate_survival_patients,
)

FEATURES = make_patient_spec()["features"]
OUTCOME = make_patient_spec()["outcome"]


def load_with_findings(table, test_table=None, spec_factory=make_patient_spec, **overrides):
    findings = Findings()
    return load_dataset(
        parse_spec(spec_factory(**overrides)), table, test_table, findings
    ), findings


def join_splits(dataset):
    return dataset.train.concatenate_rows(dataset.validation, dataset.test)


def insert_sentinel(table, name, sentinel, stride=20):
    table = table.astype({name: object})
    table.loc[3::stride, name] = sentinel
    return table


def override_feature(name, **overrides):
    return FEATURES | {name: FEATURES.get(name, {}) | overrides}


def simulate_visits(ids, name="patient_id", seed=0):
    """Simulate four visits per id. Age and temperature identify each person."""
    people = simulate_patients(len(ids), seed).assign(
        temperature=35 + np.arange(len(ids)) * 37 % 300 / 100
    )
    table = people.assign(**{name: ids}).loc[people.index.repeat(4)].reset_index(drop=True)
    return table.assign(systolic=simulate_patients(len(table), seed + 1).systolic).sample(
        frac=1, random_state=0
    )


def test_audit_reports_no_findings_for_clean_table():
    rng = np.random.default_rng(0)
    extra_columns = {
        "trend": rng.integers(-1, 2, 1200),
        "pain": rng.integers(0, 10, 1200),
        "saturation": np.minimum(100, rng.normal(97, 2, 1200).round()),
        "births": rng.poisson(2, 1200),
        "income": rng.lognormal(17, 1, 1200).round(-3),
        "crp": rng.lognormal(3, 1.2, 1200).round(),
        "days_in_hospital": rng.integers(1, 60, 1200),
        "age_of_patient": rng.integers(1, 90, 1200),
        "days_since_contact": rng.integers(1, 90, 1200),
        "member_no": rng.integers(1, 13, 1200),
        "district_id": rng.integers(1, 31, 1200),
        "batch": rng.choice([4, 9, 13, 16], 1200),
    }
    table = simulate_patients().assign(
        **extra_columns, surgery=rng.choice(["total", "partial"], 1200, p=[0.02, 0.98])
    )
    table = table.assign(years=table.age, born=2026 - table.age, decade=table.age // 10)
    features = FEATURES | {name: {"type": "number"} for name in extra_columns}
    dataset, findings = load_with_findings(table, features=features)
    assert (len(join_splits(dataset)), findings) == (1200, [])


@pytest.mark.parametrize(
    ("name", "sentinel", "stride"),
    [
        ("systolic", 999, 20),
        ("systolic", 999, 2000),
        ("temperature", -99, 20),
        ("temperature", 0, 20),
        ("lactate", -1, 20),
        ("systolic", 5000, 20),
        ("cancer", "---", 20),
        ("cancer", ".a", 20),
    ],
)
def test_audit_rejects_undeclared_sentinel(name, sentinel, stride):
    table = insert_sentinel(simulate_patients(), name, sentinel, stride)
    with pytest.raises(
        ExportError, match=rf"row 3: {name} has \"?{sentinel}.*missing = \[\"?{sentinel}"
    ):
        load_with_findings(table)
    declared_dataset = load_with_findings(
        table, features=override_feature(name, missing=[sentinel])
    )[0]
    blank_dataset = load_with_findings(insert_sentinel(simulate_patients(), name, None, stride))[0]
    np.testing.assert_array_equal(declared_dataset.train.x, blank_dataset.train.x)
    assert (
        len(join_splits(load_with_findings(table, features=override_feature(name, missing=[]))[0]))
        == 1200
    )


def test_audit_rejects_category_sentinel_and_second_sentinel():
    table = insert_sentinel(simulate_patients().assign(ward=simulate_patients().stage), "ward", 9)
    with pytest.raises(ExportError, match="ward has 9"):
        load_with_findings(table, features=override_feature("ward", type="category"))
    assert not load_with_findings(
        table, features=override_feature("ward", type="category", values=[1, 2, 3, 9])
    )[1]
    table = insert_sentinel(
        insert_sentinel(simulate_patients(), "systolic", 999), "systolic", 888, 40
    )
    with pytest.raises(ExportError, match=r"missing = \[999, 888\]"):
        load_with_findings(table, features=override_feature("systolic", missing=[999]))


def test_audit_only_warns_on_zero_inflation_and_missing_category():
    table = simulate_patients().assign(insulin=np.random.default_rng(0).integers(15, 400, 1200))
    table = insert_sentinel(insert_sentinel(table, "insulin", 0, 3), "cancer", "missing")
    findings = load_with_findings(table, features=override_feature("insulin", type="integer"))[1]
    assert [(code, text.split()[0]) for code, text in findings] == [
        ("possible_missing_mark", "cancer"),
        ("possible_missing_mark", "insulin"),
    ]


@pytest.mark.parametrize("sentinel", [9, "---", "unknown"])
def test_outcome_sentinel_is_not_a_class(sentinel):
    table = insert_sentinel(simulate_patients(), "died", sentinel)
    with pytest.raises(ExportError, match=r"died has .* under \[outcome\]"):
        load_with_findings(table)
    cohort = join_splits(load_with_findings(table, outcome=OUTCOME | {"missing": [sentinel]})[0])
    assert (cohort.classes, len(cohort)) == (("0", "1"), 1140)


def test_audit_rejects_sentinel_in_survival_times():
    table = insert_sentinel(simulate_survival_patients(), "days", 9999)
    outcome = make_survival_spec()["outcome"]
    with pytest.raises(ExportError, match=r"missing_time = \[9999\]"):
        load_with_findings(table, spec_factory=make_survival_spec)
    with pytest.raises(ExportError, match="in the test table, row 3: days has 9999"):
        load_with_findings(
            simulate_survival_patients(seed=1), table, spec_factory=make_survival_spec
        )
    outcome |= {"missing_time": [9999]}
    assert (
        join_splits(
            load_with_findings(table, spec_factory=make_survival_spec, outcome=outcome)[0]
        ).time.max()
        <= 2000
    )


def test_audit_rejects_zero_coordinates_but_accepts_equator():
    rng = np.random.default_rng(0)
    location_feature = {"type": "place", "columns": ["lat", "lon"]}
    table = simulate_patients().assign(
        lat=rng.normal(0, 0.1, 1200).round(2), lon=rng.normal(34, 0.1, 1200)
    )
    assert not load_with_findings(table, features={"home": location_feature})[1]
    table.loc[5, ["lat", "lon"]] = 0
    with pytest.raises(ExportError, match="the place 0, 0"):
        load_with_findings(table, features={"home": location_feature})
    assert (
        np.nanmin(
            join_splits(
                load_with_findings(table, features={"home": location_feature | {"missing": [0]}})[0]
            ).x[:, 1]
        )
        > 33
    )


def test_blank_bad_cells_keeps_rows_with_invalid_cells():
    table = insert_sentinel(
        insert_sentinel(simulate_patients(), "age", "4o", 50), "smoker", "maybe", 60
    )
    with pytest.raises(ExportError, match="blank_bad_cells = true"):
        load_with_findings(table)
    dataset, findings = load_with_findings(table, blank_bad_cells=True)
    blank_dataset = load_with_findings(
        insert_sentinel(insert_sentinel(simulate_patients(), "age", None, 50), "smoker", None, 60)
    )[0]
    np.testing.assert_array_equal(dataset.train.x, blank_dataset.train.x)
    assert "24 cells of age break the spec, first on row 3" in findings.messages[0]
    with pytest.raises(ExportError, match="too many to count as blank"):
        load_with_findings(
            simulate_patients().assign(age=lambda rows: rows.age * 12), blank_bad_cells=True
        )


@pytest.mark.parametrize(
    ("name", "ids"),
    [
        ("patient_id", [f"P{n:04}" for n in range(300)]),
        ("SubjectNo", range(300)),
        ("dossier", [f"{n * 7919 % 1000:x}-k" for n in range(300)]),
        ("ref", [10**17 + n for n in range(300)]),
    ],
)
def test_split_groups_rows_by_detected_person_id(name, ids, tmp_path):
    simulate_visits(ids, name).to_csv(path := tmp_path / "visits.csv", index=False)
    dataset, findings = load_with_findings(path)
    assert not set(dataset.teaching.x[:, 2]) & set(dataset.test.x[:, 2])
    assert len(set(join_splits(dataset).person)) == 300
    assert f'person = "{name}"' in dict(findings)["repeated_people"]
    assert len(set(join_splits(load_with_findings(path, person=False)[0]).person)) > 1100


def test_placeholder_and_blank_ids_do_not_group_rows():
    table = simulate_patients().assign(
        patient_id=[f"P{n}" if n % 2 else "unknown" for n in range(1200)]
    )
    assert len(set(join_splits(load_with_findings(table, person="patient_id")[0]).person)) == 1200
    for blank in ("", None, "n/a"):
        table = insert_sentinel(
            simulate_patients().assign(hospital=np.arange(1200) % 12), "hospital", blank, 10
        )
        assert len(set(join_splits(load_with_findings(table, group="hospital")[0]).person)) == 1200


def test_audit_rejects_ids_with_float_precision_loss(tmp_path):
    table = simulate_visits([10**17 + 3 * n for n in range(300)])
    with pytest.raises(ExportError, match="lost their last digits"):
        load_with_findings(table.astype({"patient_id": float}), person="patient_id")
    table = simulate_visits([f"{1 + n / 1000:.5f}E+15" for n in range(300)])
    with pytest.raises(ExportError, match="lost their last digits"):
        load_with_findings(table)


@pytest.mark.parametrize(
    ("name", "feature_type", "values"),
    [
        ("contact2", "integer", 254_700_000_000 + np.arange(1200) * 7919 % 99_991),
        ("mrn", "number", np.arange(1200) * 7919 % 99_991),
        ("full_name", "category", [f"Name {n % 80}" for n in range(1200)]),
    ],
)
def test_audit_rejects_identifier_as_feature(name, feature_type, values):
    with pytest.raises(ExportError, match=f"{name} looks like an id") as error:
        load_with_findings(
            simulate_patients().assign(**{name: values}),
            features=override_feature(name, type=feature_type),
        )
    assert str(values[5]) not in str(error.value)


def append_row(table, row):
    return pd.concat([table, pd.DataFrame([row])])


@pytest.mark.parametrize(
    ("edit", "message"),
    [
        (
            lambda table: append_row(table, {**table.sum(numeric_only=True), "smoker": "Total"}),
            "1202 is a row of t",
        ),
        (
            lambda table: append_row(table, table.sum(numeric_only=True)),
            "line 1202 is a row of totals",
        ),
        (
            lambda table: append_row(table, {**table.mean(numeric_only=True), "smoker": "Mean"}),
            "1202 is a row of t",
        ),
        (
            lambda table: append_row(table, {name: name.upper() for name in table}),
            "1202 is a second header",
        ),
        (
            lambda table: append_row(table, {name: f"#{name}" for name in table})[::-1],
            "line 2 is a second header",
        ),
    ],
)
def test_audit_excludes_non_data_row_and_reports_line(edit, message, tmp_path):
    edit(simulate_patients()).to_csv(path := tmp_path / "data.csv", index=False)
    dataset, findings = load_with_findings(path)
    assert message in dict(findings)["not_data"]
    assert len(join_splits(dataset)) == 1200


@pytest.mark.parametrize(
    ("name", "rejected_state", "other_state"),
    [
        ("ReviewState", "rejected", "hasIssues"),
        ("_validation_status", "validation_status_not_approved", "validation_status_approved"),
        ("_validation_status", "Not Approved", ""),
    ],
)
def test_audit_excludes_rejected_submissions(name, rejected_state, other_state):
    table = simulate_patients()
    dataset, findings = load_with_findings(
        table.assign(**{name: np.where(table.stage == 3, rejected_state, other_state)})
    )
    assert (len(join_splits(dataset)), findings.codes) == (
        (table.stage < 3).sum(),
        {"rejected_rows"},
    )


@pytest.mark.parametrize("overlap_count", [1, 60, 300])
def test_training_excludes_rows_in_test_table(overlap_count, tmp_path):
    simulate_patients().to_csv(path := tmp_path / "data.csv", index=False)
    dataset, findings = load_with_findings(
        path, pd.concat([simulate_patients()[:overlap_count], simulate_patients(300, seed=1)])
    )
    assert (len(dataset.teaching), findings.codes) == (1200 - overlap_count, {"test_overlap"})
    assert not {row.tobytes() for row in dataset.teaching.x} & {
        row.tobytes() for row in dataset.test.x
    }


def test_training_excludes_other_visits_of_test_people():
    table = simulate_visits(range(300)).sort_index()
    for data, test in (
        (table.drop(table.index[:400:4]), table[:400:4]),
        (table[::4], table[1:400:4]),
    ):
        dataset = load_with_findings(data, test)[0]
        assert len(set(dataset.teaching.person)) == 200
        assert not set(dataset.teaching.x[:, 2]) & set(dataset.test.x[:, 2])
    with pytest.raises(ExportError, match="too few to train on"):
        load_with_findings(table, table)


@pytest.mark.parametrize("names", [FEATURES, ("smoker", "cancer"), ("age", "smoker", "stage")])
def test_overlap_check_ignores_chance_matches_and_reused_ids(names):
    data, test = (simulate_patients(1200, seed).assign(patient_id=range(1200)) for seed in (0, 1))
    dataset, findings = load_with_findings(
        data, test, features={name: FEATURES[name] for name in names}
    )
    assert (len(dataset.teaching), findings) == (1200, [])


@pytest.mark.parametrize("rate", [0.04, 0.004])
@pytest.mark.parametrize("ranges", [[(15, 38)], [(50, 60)], [(15, 38), (50, 60)]])
def test_leakage_is_detected_for_rare_outcome(rate, ranges):
    rng = np.random.default_rng(0)
    table = simulate_patients(6000)
    died = rng.random(6000) < rate
    cycles = rng.uniform(*np.array(ranges)[rng.integers(len(ranges), size=6000)].T).round(1)
    table = table.assign(died=1 * died, cycles=np.where(died, cycles, 45))
    assert roc_auc_score(died, abs(table.cycles - 45)) == 1
    dataset = load_with_findings(
        table, features=override_feature("cycles", type="number", missing=[])
    )[0]
    leaking_features = [
        text.split()[0] for code, text in check_data_validity(dataset.teaching) if code == "leak"
    ]
    assert leaking_features == ["cycles"]


@pytest.mark.parametrize("duplicate_name", ["AGE", "age", " Age"])
def test_duplicate_columns_are_rejected_only_if_values_differ(duplicate_name):
    table = simulate_patients()
    table.insert(3, duplicate_name, table.age.astype(float), allow_duplicates=True)
    np.testing.assert_array_equal(
        load_with_findings(table)[0].train.x, load_with_findings(simulate_patients())[0].train.x
    )
    table.iloc[7, 3] += 1
    with pytest.raises(ExportError, match="differ on row 7"):
        load_with_findings(table)


@pytest.mark.parametrize(("low", "high", "sentinel"), [(1500, 4500, 0), (1, 40, -1), (0, 40, -1)])
def test_audit_rejects_sentinel_in_numeric_outcome(low, high, sentinel):
    table = simulate_patients().assign(size=np.random.default_rng(0).integers(low, high, 1200))
    outcome = {"column": "size", "when": f"size < {(low + high) / 2}", "threshold": 0.5}
    assert not load_with_findings(table, outcome=outcome)[1]
    with pytest.raises(ExportError, match=f"size has {sentinel}, which seems"):
        load_with_findings(insert_sentinel(table, "size", sentinel), outcome=outcome)
    assert (
        len(
            join_splits(
                load_with_findings(
                    insert_sentinel(table, "size", sentinel),
                    outcome=outcome | {"missing": [sentinel]},
                )[0]
            )
        )
        == 1140
    )


def test_audit_rejects_outcome_with_mixed_units():
    grams = np.random.default_rng(0).integers(1500, 4500, 1200)
    table = simulate_patients().assign(size=np.where(np.arange(1200) % 9, grams, grams / 1000))
    with pytest.raises(ExportError, match="two units"):
        load_with_findings(
            table, outcome={"column": "size", "when": "size < 2500", "threshold": 0.5}
        )


@pytest.mark.parametrize(("mean", "factor"), [(10, 10), (5.5, 18), (3.1, 1000)])
def test_audit_rejects_feature_with_mixed_units(mean, factor):
    values = np.random.default_rng(0).normal(mean, mean / 7, 600).round(1)
    values[::3] *= factor
    table = simulate_patients(600).assign(level=values)
    with pytest.raises(ExportError, match=f"level seems to be in two units, .* {factor} times"):
        load_with_findings(table, features={"level": {"type": "number"}})
    assert load_with_findings(table, features={"level": {"type": "number", "range": [0, 1e4]}})


@pytest.mark.parametrize("distribution", ["normal", "lognormal", "exponential"])
def test_mixed_unit_check_accepts_values_near_zero(distribution):
    table = pd.DataFrame(getattr(np.random.default_rng(0), distribution)(size=(100, 60)))
    table = table.add_prefix("level_")
    features = {name: {"type": "number"} for name in table}
    assert load_with_findings(table.assign(died=np.arange(100) % 2), features=features)


@pytest.mark.parametrize(("low", "high", "sentinel"), [(6, 60, 99), (15, 56, 88), (100, 600, 999)])
def test_audit_rejects_infrequent_sentinel_beyond_wide_gap(low, high, sentinel):
    values = np.random.default_rng(0).integers(low, high, 1200)
    values[::40] = sentinel
    with pytest.raises(ExportError, match=f"level has {sentinel}, which seems to stand for"):
        load_with_findings(
            simulate_patients().assign(level=values), features={"level": {"type": "integer"}}
        )
