import itertools

import numpy as np
import pandas as pd
import pytest

from pocketcare_export import ExportError
from pocketcare_export.data.table_dataset import load_dataset
from pocketcare_export.findings import Findings
from pocketcare_export.spec.schema import parse_spec
from support.factories import make_patient_spec, simulate_patients


def load_patient_dataset(table, **overrides):
    return load_dataset(parse_spec(make_patient_spec(**overrides)), table, None, Findings())


def get_splits(dataset):
    return dataset.train, dataset.validation, dataset.test


def test_splits_have_disjoint_groups():
    table = simulate_patients().assign(village=lambda rows: rows.age.map("Village {}".format))
    for first_split, second_split in itertools.combinations(
        get_splits(load_patient_dataset(table, group="village")), 2
    ):
        assert not set(first_split.x[:, 0]) & set(second_split.x[:, 0])


def test_duplicate_rows_share_split_and_person_id():
    dataset = load_patient_dataset(pd.concat([simulate_patients(200)] * 4))
    rows = [{row.tobytes() for row in split.x} for split in get_splits(dataset)]
    assert sum(map(len, rows)) == len(set.union(*rows)) == 200
    assert len(set(dataset.test.person)) == len(dataset.test) / 4


def test_chance_matches_are_not_duplicates():
    features = {name: {"type": "category"} for name in ("smoker", "cancer")}
    assert len(set(load_patient_dataset(simulate_patients(), features=features).test.person)) == 240


def test_chance_matches_do_not_merge_groups():
    table = simulate_patients().assign(centre=np.arange(1200) % 30)
    features = {name: {"type": "integer"} for name in ("age", "systolic")}
    split_groups = [
        set(split.unit)
        for split in get_splits(load_patient_dataset(table, features=features, group="centre"))
    ]
    assert sum(map(len, split_groups)) == len(set.union(*split_groups)) == 30


def test_teacher_trains_on_validation_rows_only_without_threshold_rule():
    fixed_dataset = load_patient_dataset(simulate_patients())
    rule_dataset = load_patient_dataset(
        simulate_patients(), outcome={"column": "died", "bad": [1], "max_false_positive_rate": 0.1}
    )
    assert len(fixed_dataset.teaching) == len(fixed_dataset.train) + len(fixed_dataset.validation)
    assert not set(rule_dataset.teaching.person) & set(rule_dataset.validation.person)
    assert not set(fixed_dataset.teaching.person) & set(fixed_dataset.test.person)


def test_observed_range_ends_at_tenth_person_and_valid_range_is_wider():
    cohort = load_patient_dataset(simulate_patients()).teaching
    systolic = cohort.fields[1]
    sorted_values = np.sort(cohort.x[:, 1])
    assert systolic.seen == (sorted_values[9], sorted_values[-10])
    width = sorted_values[-10] - sorted_values[9]
    assert systolic.range == (0, sorted_values[-10] + 5 * width)


def test_observed_range_ignores_repeated_outlier_of_one_person():
    table = simulate_patients().assign(patient=range(1200))
    table.loc[:14, ["patient", "systolic"]] = 0, 400
    for seed in range(3):
        assert load_patient_dataset(table, group="patient", seed=seed).train.fields[1].seen[1] < 200


def test_invalid_row_error_reports_line_number(tmp_path):
    table = simulate_patients()
    table.loc[3, "age"] = 999
    table.to_csv(path := tmp_path / "data.csv", index=False)
    with pytest.raises(ExportError, match="line 5: age: 999 is outside 18 to 110"):
        load_patient_dataset(path)
    assert sum(map(len, get_splits(load_patient_dataset(path, skip_bad_rows=True)))) == 1199


@pytest.mark.parametrize(
    ("edit", "message"),
    [
        (lambda table: table[:30], "needs 50 people"),
        (lambda table: table.assign(died=1), "needs 2 to 20 classes"),
        (lambda table: table.assign(died=table.smoker), "names '1', not a value"),
        (
            lambda table: table.assign(died=1 * (table.index < 5)),
            "only 5 people have a bad outcome",
        ),
        (lambda table: table.assign(lactate=np.nan), "gave lactate"),
        (lambda table: table.assign(cancer=table.index % 300), "cancer has 300 categories"),
        (lambda table: table[:200].assign(cancer=range(200)), "an id or free text"),
        (lambda table: table.assign(temperature=table.index + 10**12), "looks like an id"),
        (lambda table: table.rename(columns={"age": "ages"}), "did you mean 'ages'"),
    ],
)
def test_invalid_table_is_rejected_with_cause(edit, message):
    with pytest.raises(ExportError, match=message):
        load_patient_dataset(edit(simulate_patients()))


def test_category_variants_are_normalized(capsys):
    table = simulate_patients()
    row_indexes = table.index[table.cancer == "metastatic"]
    table.loc[row_indexes[:2], "cancer"] = "Metastatic.", "\uff4detastatic"
    np.testing.assert_array_equal(
        load_patient_dataset(table).train.x, load_patient_dataset(simulate_patients()).train.x
    )
    assert "misspelling" not in capsys.readouterr().err
    table.loc[row_indexes[2], "cancer"] = "metastatc"
    load_patient_dataset(table)
    stderr = capsys.readouterr().err
    assert "misspelling of 'metastatic'" in stderr
    assert "metastatc" not in stderr


def test_swapped_coordinates_are_rejected():
    rng = np.random.default_rng(0)
    features = {"home": {"type": "place", "columns": ["lat", "lon"]}}
    table = simulate_patients().assign(
        lat=rng.normal(-0.5, 0.1, 1200), lon=rng.normal(34.8, 0.1, 1200)
    )
    table.loc[7, ["lat", "lon"]] = 34.81, -0.52
    with pytest.raises(ExportError, match="swapped in 1 rows, first on row 7"):
        load_patient_dataset(table, features=features)
    with pytest.raises(ExportError, match="latitude first"):
        load_patient_dataset(table, features={"home": {"type": "place", "columns": ["lon", "lat"]}})


def test_test_row_with_unseen_rare_category_is_kept():
    table = simulate_patients()
    test_table = simulate_patients(300, seed=1)
    table.loc[0, "cancer"] = "sarcoma"
    test_table.loc[0, "cancer"] = "lymphoma"
    assert (
        len(load_dataset(parse_spec(make_patient_spec()), table, test_table, Findings()).test)
        == 300
    )
