"""Test the feedback loop from 30 simulated phones to the next model version."""

import shutil
import tomllib

import numpy as np
import pandas as pd
import pytest
from scipy.special import expit, logit

import pocketcare
from pocketcare_export import DataError, evaluate, recalibrate
from pocketcare_export.cli import main
from pocketcare_export.data.table_dataset import load_dataset
from pocketcare_export.findings import Findings
from pocketcare_export.pipelines.init.draft import draft_spec
from pocketcare_export.spec.schema import parse_spec
from support.factories import build_test_bundle, make_patient_spec, simulate_patients
from support.phones import ExportCollector, get_finding_codes
from support.released import PERSON

FOLLOW_UP_DAYS = 30
END_DAY = 182
LOG_ODDS_SHIFT = 1.0
SPEC = make_patient_spec(teacher="logistic")
SPEC["outcome"] = SPEC["outcome"] | {"follow_up_days": FOLLOW_UP_DAYS}


@pytest.fixture(scope="module")
def initial_bundle_path(tmp_path_factory):
    return build_test_bundle(tmp_path_factory.mktemp("first"), SPEC, simulate_patients(3000))[0]


def simulate_people(model, row_count, seed, shift=0.0):
    """Simulate `row_count` people whose true log-odds are those of `model` plus `shift`."""
    table = simulate_patients(row_count, seed).drop(columns="died")
    risk = expit(logit(model.predict_many(table).risk) + shift)
    return table.assign(died=1 * (np.random.default_rng(seed + 1).random(row_count) < risk))


def simulate_deployment(collector, model):
    """Simulate six months of use on 30 phones, and return the ground-truth rows."""
    rng = np.random.default_rng(0)
    expected_rows = {}
    rows = iter(simulate_people(model, 30 * 36, 5, LOG_ODDS_SHIFT).to_dict("records"))
    for phone_index in range(30):
        # Phone 7's clock is set to 2001, and phone 3 is lost after its second export.
        phone = collector.create_phone(-8766 * (phone_index == 7))
        last_day = 120 if phone_index == 3 else END_DAY
        schedule = [(day, "export", None) for day in (60, 120, END_DAY) if day <= last_day]
        for day in np.sort(rng.uniform(0, END_DAY - 1, 36)).tolist():
            row = next(rows)
            case = f"C{phone_index}-{len(schedule)}"
            # Deaths are recorded within days, and survivals at the end of the follow-up.
            outcome_day = day + (rng.uniform(1, 5) if row["died"] else FOLLOW_UP_DAYS - 0.5)
            schedule += [
                (day, "assess", (case, row)),
                (outcome_day, "outcome", (case, row["died"])),
            ]
            if day < last_day:
                expected_rows[case] = row | {
                    "died": row["died"] if day + FOLLOW_UP_DAYS <= last_day else np.nan
                }
        for day, task, details in sorted(schedule, key=lambda step: step[0]):
            phone.set_day(day)
            if task == "outcome":
                phone.record_outcome(model, *details)
            elif task == "assess":
                case, row = details
                entered_row = row | {"age": 19} if rng.random() < 0.15 else row
                entry_id = phone.record(model, entered_row, model.predict(entered_row), case=case)
                if entered_row is not row:
                    phone.record(model, row, model.predict(row), replaces=entry_id)
            elif day == last_day or rng.random() < 0.7:  # Other exports are lost.
                path = phone.export(collector.input_directory).path
                if rng.random() < 0.3:
                    shutil.copy(path, path.with_name(f"copy of {path.name}"))
    return pd.DataFrame.from_dict(expected_rows, "index").sort_index()


@pytest.fixture(scope="module")
def collection(initial_bundle_path, tmp_path_factory):
    collector = ExportCollector(tmp_path_factory.mktemp("office"))
    truth = simulate_deployment(collector, pocketcare.load(initial_bundle_path))
    return collector.output_directory / "simulated-patients.csv", truth, collector.collect_exports()


def test_collect_matches_ground_truth(collection):
    path, expected_rows, results = collection
    table = pd.read_csv(path, index_col="case").sort_index().rename_axis(None)
    pd.testing.assert_frame_equal(table[expected_rows.columns], expected_rows, check_dtype=False)
    assert 100 < expected_rows.died.isna().sum() == (table.follow_up == "waiting").sum()
    devices = pd.DataFrame(results["devices"])
    assert (len(devices), devices.assessments.sum()) == (30, len(expected_rows))
    assert devices.last_heard.str[:10].tolist()[:3] == ["2001-07-07", "2025-05-06", "2025-07-07"]
    assert (get_finding_codes(results), devices.wrong_clock.sum()) == ({"wrong_clock"}, 1)
    assert results["repeats"]["entries"] > 1000


def test_risk_shift_is_detected_and_corrected_by_signed_update(
    initial_bundle_path, collection, tmp_path
):
    initial_results = evaluate(initial_bundle_path, collection[0], out=tmp_path / "field.html")
    assert (initial_results["verdict"], initial_results["observed_expected"] > 1.3) == (
        "stop",
        True,
    )
    assert "many_without_outcome" not in get_finding_codes(initial_results)
    assert [
        subgroup["label"] for subgroup in initial_results["by"] if subgroup["column"] == "flagged"
    ] == ["no", "yes"]
    assert "Flagged people and the rest" in (tmp_path / "field.html").read_text()

    key_path = tmp_path / "programme"
    first_path = shutil.copy(initial_bundle_path, tmp_path)
    second_path = tmp_path / "2.pcare"
    assert main(["keygen", str(key_path)]) == 0
    assert (
        main(
            [
                "recalibrate",
                str(initial_bundle_path),
                "--data",
                str(collection[0]),
                "-o",
                str(second_path),
            ]
        )
        == 0
    )
    library = pocketcare.Library(tmp_path / "phone", [key_path.with_suffix(".pub").read_text()])
    for path in (first_path, second_path):
        assert main(["sign", str(path), "--key", f"{key_path}.key"]) == 0
        library.install(path)
    old_model = pocketcare.load(initial_bundle_path)
    new_model = library.load(SPEC["name"])
    new_table = simulate_people(old_model, 5000, 9, LOG_ODDS_SHIFT)
    errors = [
        abs(new_table.died.mean() / model.predict_many(new_table).risk.mean() - 1)
        for model in (old_model, new_model)
    ]
    assert (new_model.version, new_model.follow_up_days) == (2, FOLLOW_UP_DAYS)
    assert errors[1] < 0.1 < 0.3 < errors[0]


def test_build_and_init_accept_collected_table(collection):
    findings = Findings()
    grouping_keys = {"person": "patient_id", "group": "village"}
    dataset = load_dataset(parse_spec(SPEC | grouping_keys), collection[0], None, findings)
    assert len(dataset.teaching) + len(dataset.test) == collection[1].died.notna().sum()
    assert {"guided_care", "group_not_collected"} <= findings.codes
    draft = tomllib.loads(draft_spec(collection[0], "died", bad=["1"]))
    assert (set(draft["features"]), draft["person"]) == (set(PERSON), "case")


def test_split_groups_visits_by_case(collection):
    table = pd.read_csv(collection[0]).dropna(subset="died")
    repeated_table = pd.concat([table, table.assign(age=table.age + 1)], ignore_index=True)
    dataset = load_dataset(parse_spec(SPEC), repeated_table, None, Findings())
    assert len(np.unique(dataset.test.person)) == len(dataset.test) / 2
    assert not set(dataset.test.person) & set(dataset.teaching.person)


def simulate_referrals(bundle_path, acted_on, shift=0.0):
    """Simulate rows in which referral prevents half of the deaths among high-risk people.

    Without referral, the true log-odds are those of the model plus `shift`.
    """
    model = pocketcare.load(bundle_path)
    table = simulate_people(model, 4000, 11, shift)
    level = model.predict_many(table).level
    is_saved = (level == "high") & (np.random.default_rng(1).random(len(table)) < 0.5)
    return table.assign(
        died=table.died * ~is_saved,
        shown_level=level,
        acted_on=np.where(level == "high", acted_on, "no"),
    )


@pytest.mark.parametrize("acted_on", ["yes", ""])
def test_referral_effect_is_not_reported_as_miscalibration(initial_bundle_path, tmp_path, acted_on):
    table = simulate_referrals(initial_bundle_path, acted_on)
    output_path = tmp_path / "next.pcare"
    results = evaluate(initial_bundle_path, table)
    ratios = {
        subgroup["label"]: subgroup["observed_expected"]["value"]
        for subgroup in results["by"]
        if subgroup["column"] == "flagged"
    }
    assert ratios == {"yes": pytest.approx(0.5, abs=0.06), "no": pytest.approx(1, abs=0.12)}
    assert (results["verdict"], "guided_care" in get_finding_codes(results)) == ("check", True)
    with pytest.raises(DataError, match="--anyway"):
        recalibrate(initial_bundle_path, table, output_path)
    assert not output_path.exists()
    assert recalibrate(initial_bundle_path, table, output_path, anyway=True)["verdict"] == "check"
    assert "--anyway" in pocketcare.load(output_path).card["lineage"]


def test_recalibrate_accepts_lower_risk_without_intervention(initial_bundle_path, tmp_path):
    table = simulate_referrals(initial_bundle_path, "no")
    assert evaluate(initial_bundle_path, table)["verdict"] == "stop"
    assert recalibrate(initial_bundle_path, table, tmp_path / "next.pcare")["change"] != "none"


def test_miscalibration_in_unflagged_rows_is_reported_despite_referral(initial_bundle_path):
    assert "miscalibrated" in get_finding_codes(
        evaluate(initial_bundle_path, simulate_referrals(initial_bundle_path, "yes", shift=-1.0))
    )


@pytest.mark.parametrize("lost_outcome", [0, 1])
def test_outcome_dependent_missingness_is_not_reported_as_miscalibration(
    initial_bundle_path, tmp_path, lost_outcome
):
    table = simulate_people(pocketcare.load(initial_bundle_path), 1500, 13)
    is_lost = (table.died == lost_outcome) & (np.random.default_rng(0).random(len(table)) < 0.6)
    table["died"] = table.died.mask(is_lost)
    results = evaluate(initial_bundle_path, table)
    assert (
        "lost_outcomes" in get_finding_codes(results),
        "miscalibrated" in get_finding_codes(results),
    ) == (True, False)
    with pytest.raises(DataError, match="--anyway"):
        recalibrate(initial_bundle_path, table, tmp_path / "next.pcare")


def test_risk_shift_is_detected_with_outcomes_missing_at_random(initial_bundle_path, tmp_path):
    table = simulate_people(pocketcare.load(initial_bundle_path), 1500, 13, LOG_ODDS_SHIFT)
    table["died"] = table.died.mask(np.arange(len(table)) % 5 < 2)
    assert evaluate(initial_bundle_path, table)["verdict"] == "stop"
    assert recalibrate(initial_bundle_path, table, tmp_path / "next.pcare")["change"] != "none"
