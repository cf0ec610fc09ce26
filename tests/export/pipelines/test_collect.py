import csv
import json
import random
import shutil

import pandas as pd
import pytest

import pocketcare
from pocketcare import InputError, Store
from pocketcare_export import DataError, ExportError, collect, evaluate
from pocketcare_export.cli import main
from support.factories import (
    build_test_bundle,
    copy_bundle_with_version,
    make_patient_spec,
    simulate_patients,
)
from support.phones import ExportCollector, get_finding_codes
from support.released import FIXTURES, PERSON, RELEASED


@pytest.fixture
def collector(tmp_path):
    return ExportCollector(tmp_path)


@pytest.fixture(scope="module")
def tree_model(trees_path):
    return pocketcare.load(trees_path)


def collect_outcomes(collector, phones, day=100, **options):
    for phone in phones:
        phone.set_day(day).export(collector.input_directory)
    collector.collect_exports(**options)
    return [(row["case"], row["died"], row["follow_up"]) for row in collector.read_rows()]


def test_patient_data_is_unreadable_without_key(collector, tree_model):
    phone = collector.create_phone()
    entry = phone.record(
        tree_model, PERSON | {"temperature": 38.4321}, case="planted-case", acted=True
    )
    phone.record_acted(entry, False)
    phone.record_outcome(tree_model, "planted-case", 1)
    (
        phone.export(collector.input_directory),
        phone.export_journal(collector.input_directory / "journal.jsonl"),
    )
    assert get_finding_codes(collect(collector.input_directory, collector.output_directory)) == {
        "unopened_entries"
    }
    file_contents = b"".join(
        path.read_bytes() for path in collector.directory.rglob("*") if path.is_file()
    )
    for secret in (b"planted-case", b"38.4321", b"died", b"high"):
        assert secret not in file_contents
    assert len({len(entry.sealed) for entry in phone.journal()}) == 1
    collector.collect_exports()
    ((row),) = collector.read_rows()
    assert (row["case"], row["temperature"], row["acted_on"]) == ("planted-case", "38.4321", "no")
    assert (row["entry_id"], row["bundle"], row["device"]) == (
        entry,
        tree_model.digest,
        phone.store.device,
    )


def test_store_rejects_invalid_records(collector, tree_model, churn_model, tmp_path):
    store = collector.create_phone().store
    for call in (
        lambda: store.record_outcome(tree_model, "a", "perhaps"),
        lambda: store.record_outcome(tree_model, "a", None),
        lambda: store.record_outcome(tree_model, " ", 1),
        lambda: store.record_outcome(tree_model, "a", 1, time=3),
        lambda: store.record_outcome(churn_model, "a", 1),
        lambda: store.record(tree_model, PERSON, replaces="no such entry"),
        lambda: store.record(tree_model, PERSON, acted="no"),
        lambda: Store(tmp_path / "keyless.db").record_outcome(tree_model, "a", 1),
    ):
        with pytest.raises(InputError):
            call()
    assert store.journal() == []


def test_correction_replaces_answers_and_keeps_time_case_and_action(collector, tree_model):
    phone = collector.create_phone()
    first_id = phone.record(tree_model, PERSON, case="wrong")
    phone.record_acted(first_id)
    phone.set_day(1).export(collector.input_directory)
    second_id = phone.set_day(2).record(
        tree_model, PERSON | {"age": 60}, case="right", replaces=first_id
    )
    phone.record(tree_model, PERSON | {"age": 61}, replaces=second_id)
    phone.record(tree_model, PERSON | {"age": "62", "temperature": "37,5"}, replaces=first_id)
    phone.record_outcome(tree_model, " RIGHT ", 0), phone.record_outcome(tree_model, "right", "1.0")
    assert collect_outcomes(collector, [phone]) == [("right", "1", "done")]
    ((row),) = collector.read_rows()
    assert (row["age"], row["temperature"], row["acted_on"]) == ("62", "37.5", "yes")
    assert row["assessed_at"].startswith("2025-01-06")


def test_replacement_store_corrects_entries_of_corrupt_store(collector, tree_model):
    old_phone = collector.create_phone()
    new_phone = collector.create_phone()
    entry_ids = [old_phone.record(tree_model, PERSON, case=case) for case in "ab"]
    new_phone.set_day(1).record(tree_model, PERSON | {"age": 45}, replaces=entry_ids[1])
    new_phone.record_acted(entry_ids[0])
    collect_outcomes(collector, [old_phone, new_phone])
    actual = [(row["case"], row["age"], row["acted_on"]) for row in collector.read_rows()]
    assert actual == [("a", "70", "yes"), ("b", "45", "")]


def test_outcomes_link_to_earlier_visits_across_devices(collector, tree_model):
    home_phone = collector.create_phone()
    ward_phone = collector.create_phone()
    for day, case in [
        (0, "twice"),
        (3, "twice"),
        (0, "007"),
        (0, "none"),
        (0, "both"),
        (0, "again"),
    ]:
        home_phone.set_day(day).record(tree_model, PERSON, case=case)
    for case, died in [("twice", 1), ("7", 0), ("both", 1), ("again", 0), ("stranger", 0)]:
        ward_phone.set_day(10).record_outcome(tree_model, case, died)
    home_phone.set_day(20).record_outcome(tree_model, "both", 0)
    home_phone.set_day(50).record(tree_model, PERSON, case="again")
    assert collect_outcomes(collector, [home_phone, ward_phone]) == [
        ("007", "0", "done"),
        ("again", "0", "done"),
        ("again", "", "after_outcome"),
        ("both", "", "conflict"),
        ("none", "", "unknown"),
        ("twice", "1", "done"),
        ("twice", "1", "done"),
    ]
    assert {"outcome_conflict", "unmatched_outcomes", "no_follow_up_time"} <= get_finding_codes(
        collector.collect_exports()
    )


def test_early_outcome_is_pending_until_all_devices_pass_follow_up(collector, tree_model):
    home_phone = collector.create_phone()
    ward_phone = collector.create_phone()
    home_phone.record(tree_model, PERSON, case="a")
    (
        ward_phone.set_day(2).record_outcome(tree_model, "a", 1),
        ward_phone.record_outcome(tree_model, "a survivor", 0),
    )
    ward_phone.set_day(10).export(collector.input_directory)
    assert collect_outcomes(collector, [home_phone], 29, follow_up_days=30) == [
        ("a", "", "waiting")
    ]
    assert collect_outcomes(collector, [home_phone], 40, follow_up_days=30) == [
        ("a", "", "waiting")
    ]
    assert collect_outcomes(collector, [ward_phone], 40, follow_up_days=30) == [("a", "1", "done")]


@pytest.mark.parametrize("skew_days", [-9000, 9000])
def test_clock_correction_does_not_end_follow_up(collector, tree_model, skew_days):
    phone = collector.create_phone(skew_days)
    phone.record(tree_model, PERSON, case="a")
    phone.set_day(1).export(collector.input_directory)
    phone.skew_days = 0
    phone.set_day(2).record_outcome(tree_model, "a", 1)
    assert collect_outcomes(collector, [phone], 20, follow_up_days=30) == [("a", "", "waiting")]
    assert collect_outcomes(collector, [phone], 33, follow_up_days=30) == [("a", "1", "done")]
    assert "wrong_clock" in get_finding_codes(collector.collect_exports())


def test_outcome_counts_when_outcome_only_device_stops_exporting(collector, tree_model):
    home_phone = collector.create_phone()
    ward_phone = collector.create_phone()
    home_phone.record(tree_model, PERSON, case="a")
    (
        ward_phone.set_day(2).record_outcome(tree_model, "a", 1),
        ward_phone.export(collector.input_directory),
    )
    assert collect_outcomes(collector, [home_phone], follow_up_days=30) == [("a", "1", "done")]


def test_outcome_links_only_to_visits_within_follow_up_window(collector, tree_model):
    phone = collector.create_phone()
    (
        phone.record(tree_model, PERSON, case="back"),
        phone.set_day(2).record_outcome(tree_model, "back", 0),
    )
    (
        phone.set_day(7).record(tree_model, PERSON, case="back"),
        phone.set_day(12).record_outcome(tree_model, "back", 1),
    )
    (
        phone.set_day(14).record(tree_model, PERSON, case="back"),
        phone.set_day(15).record_outcome(tree_model, "back", 0),
    )
    for day in (20, 100, 110):
        phone.set_day(day).record(tree_model, PERSON, case="long")
    phone.set_day(115).record_outcome(tree_model, "long", 0)
    phone.set_day(90).record_outcome(tree_model, "long", 1)  # A correction after a clock rollback.
    actual = collect_outcomes(collector, [phone], 200, follow_up_days=30)
    assert [row[1] or row[2] for row in actual] == ["1", "1", "0", "too_early", "1", "1"]


@pytest.mark.parametrize("case_count", [1, 5])
def test_colliding_case_ids_from_two_clinics_are_not_merged(collector, tree_model, case_count):
    phones = collector.create_phone(), collector.create_phone()
    for died, phone in enumerate(phones):
        for case in range(case_count):
            phone.record(tree_model, PERSON | {"age": 25 + 50 * died}, case=case)
            phone.record_outcome(tree_model, case, died)
    collect_outcomes(collector, phones)
    actual = {(row["age"], row["died"]) for row in collector.read_rows()}
    assert actual == ({("25", "0"), ("75", "1")} if case_count > 1 else {("25", ""), ("75", "")})
    assert len({row["case"] for row in collector.read_rows()}) == (
        2 * case_count if case_count > 1 else 1
    )


def test_changed_unit_produces_separate_column(collector, tree_model, trees_path, tmp_path):
    fields = [field._replace(unit=field.unit.replace("mmHg", "kPa")) for field in tree_model.fields]
    second_path = copy_bundle_with_version(
        trees_path, tmp_path, 2, fields=[field.to_json() for field in fields]
    )
    phone = collector.create_phone()
    phone.record(tree_model, PERSON, case="a")
    phone.record(pocketcare.load(second_path), PERSON | {"systolic": 20}, case="b")
    collect_outcomes(collector, [phone])
    actual = [(row["systolic"], row["systolic (mmHg)"]) for row in collector.read_rows()]
    assert actual == [("", "170"), ("20", "")]


def test_register_is_joined_by_case(collector, tree_model, tmp_path):
    phone = collector.create_phone()
    register = tmp_path / "register.csv"
    for case in ("12", "13", "14", "15"):
        phone.record(tree_model, PERSON, case=case)
    phone.set_day(1).record_outcome(tree_model, "15", 1)
    register.write_text("Ward 2\n\nNo.;DIED\n012;1\n13;0\n14;unknown\n15;0\n99;1\n")
    actual = collect_outcomes(collector, [phone], register=register, case="no.")
    assert [row[1:] for row in actual] == [
        ("1", "done"),
        ("0", "done"),
        ("", "unknown"),
        ("", "conflict"),
    ]
    pending_options = {"follow_up_days": 30, "register_until": "2025-01-20"}
    assert collect_outcomes(collector, [], register=register, case="no.", **pending_options)[0] == (
        "12",
        "",
        "waiting",
    )
    with pytest.raises(DataError, match=r"row 0.*referred"):
        collector.collect_exports(register=pd.DataFrame({"case": [12], "died": ["referred"]}))
    with pytest.raises(DataError, match="needs a column for the outcome: 'died'"):
        collector.collect_exports(register=pd.DataFrame({"case": [12], "status": [1]}))


def test_survival_time_is_measured_from_each_visit(collector, survival_path):
    model = pocketcare.load(survival_path)
    phone = collector.create_phone()
    phone.record(model, PERSON, case="a"), phone.set_day(20).record(model, PERSON, case="a")
    with pytest.raises(InputError, match="needs time="):
        phone.record_outcome(model, "a", 1)
    phone.set_day(60).record_outcome(model, "a", 1, time=35)
    (other_phone := collector.create_phone()).set_day(40).record_outcome(model, "a", "no", time=20)
    other_phone.export(collector.input_directory)
    assert [row[2] for row in collect_outcomes(collector, [phone], 370)] == ["done", "waiting"]
    collect_outcomes(
        collector, [phone], 400, register=pd.DataFrame([{"case": "a", "died": 1, "days": 55}])
    )
    assert [(row["died"], float(row["days"])) for row in collector.read_rows()] == [
        ("yes", 55),
        ("yes", 35),
    ]


def test_collect_escapes_formulas_and_round_trips_text(collector, tmp_path):
    table = simulate_patients(400).replace({"cancer": {"no": "-", "yes": "+", "metastatic": "++"}})
    table = table.rename(columns={"stage": "device"})
    spec = make_patient_spec()
    spec["features"]["device"] = spec["features"].pop("stage")
    path = copy_bundle_with_version(
        build_test_bundle(tmp_path, spec, table)[0], tmp_path, 1, name="../events"
    )
    model = pocketcare.load(path)
    phone = collector.create_phone()
    for index, row in enumerate(table[:150].to_dict("records")):
        phone.record(model, row, case=(case := f"=HYPERLINK({index})"))
        phone.record_outcome(model, case, row["died"])
    phone.record(model, PERSON | {"age": "@old"})
    phone.export(collector.input_directory)
    model_summary = collector.collect_exports()["models"]["../events"]
    assert (model_summary["rows"], model_summary["refused"]) == (150, 1)
    files = list(collector.output_directory.iterdir())
    assert len(files) == 4
    cells = [
        cell for file in files for row in csv.reader(file.read_text().splitlines()) for cell in row
    ]
    assert not [cell for cell in cells if cell.startswith(("=", "+", "-", "@"))]
    assert evaluate(path, model_summary["path"])["auc"] == evaluate(path, table[:150])["auc"]


@pytest.mark.parametrize("is_full_export", [True, False])
def test_learner_erasure_propagates_to_next_collection(collector, is_full_export):
    phone = collector.create_phone()

    def collect_learner_ids(day):
        phone.set_day(day)
        phone.export(collector.input_directory) if is_full_export else phone.export_events(
            collector.input_directory / f"{day}.csv"
        )
        collector.collect_exports()
        return [row["learner"] for row in collector.read_rows("events")]

    for name in ("first", "first", "second"):
        phone.log(name, "quiz")
    ids = phone.learners()
    assert sorted(collect_learner_ids(1)) == sorted([ids["first"], ids["first"], ids["second"]])
    phone.erase("first")
    assert collect_learner_ids(2) == [ids["second"]]
    assert collector.read_rows("events")[0]["watched_until"].startswith("2025-01-08")
    phone.erase("second")
    assert collect_learner_ids(3) == []


def test_collect_deduplicates_first_release_exports_and_upgraded_store(collector):
    key = RELEASED / "test-journal.key"
    for name in ("events.csv", "journal.jsonl"):
        (collector.input_directory / name).write_bytes((RELEASED / name).read_bytes() * 2)
        shutil.copy(RELEASED / name, collector.input_directory / f"again-{name}")
    expected = pd.read_csv(RELEASED / "events.csv")
    cases = json.loads((FIXTURES / "answers.json").read_text())["logistic"][:3]
    for is_upgraded in (False, True):
        if is_upgraded:
            store = Store(shutil.copy(RELEASED / "store.db", collector.directory))
            (
                store.export(collector.input_directory),
                store.export_events(collector.input_directory / "new.csv"),
            )
        results = collect(collector.input_directory, collector.output_directory, key)
        events = pd.read_csv(collector.output_directory / "events.csv")
        assert sorted(events[expected.columns].values.tolist()) == sorted(expected.values.tolist())
        assert set(events.watched_until.notna()) == {is_upgraded}
        risks = sorted(float(row["shown_risk"]) for row in collector.read_rows("logistic"))
        assert risks == pytest.approx(sorted(case["risk"] for case in cases), abs=1e-6)
        assert results["devices"][-1]["assessments"] == 3


@pytest.mark.parametrize("seed", range(12))
def test_corruption_drops_only_affected_lines_until_next_export(collector, tree_model, seed):
    rng = random.Random(seed)
    phone = collector.create_phone()
    for index in range(8):
        phone.set_day(index).record(tree_model, PERSON | {"age": 40 + index}, case=index)
        phone.log("learner", "quiz", count=10 + index)
    paths = [collector.input_directory / "journal.jsonl", collector.input_directory / "events.csv"]
    phone.set_day(50).export_journal(paths[0]), phone.export_events(paths[1])
    if seed % 2:
        paths[0].unlink()
        paths[0] = phone.export(collector.input_directory).path
    for path in paths:
        content = path.read_bytes()
        offset = rng.randrange(len(content) // 2, len(content) - 200)
        path.write_bytes(
            content[:offset] + (bytes(30) + b"\xff" + content[offset + 31 :] if seed % 3 else b"")
        )
    assert get_finding_codes(collector.collect_exports()) & {"damaged_export", "unopened_entries"}
    recovered_rows = [(int(row["case"]), int(row["age"])) for row in collector.read_rows()]
    assert 3 <= len(recovered_rows) <= 8
    assert all(age == 40 + case for case, age in recovered_rows)
    phone.set_day(60).export(collector.input_directory)
    collector.collect_exports()
    assert len(collector.read_rows()) == 8
    assert [row["count"] for row in collector.read_rows("events")] == [
        str(n) for n in range(10, 18)
    ]


def test_truncated_export_shortens_observation_window(collector):
    phone = collector.create_phone()
    for day in range(6):
        phone.set_day(day).log("learner")
    path = phone.set_day(50).export(collector.input_directory).path
    path.write_text("".join(path.read_text().splitlines(True)[:4]))
    assert get_finding_codes(collector.collect_exports()) == {"damaged_export"}
    assert [row["watched_until"][:10] for row in collector.read_rows("events")] == [
        "2025-01-08"
    ] * 3


def test_collect_rejects_wrong_key_or_directory_without_data_loss(collector, tree_model, capsys):
    with pytest.raises(DataError, match="no export"):
        collector.collect_exports()
    phone = collector.create_phone()
    phone.record(tree_model, PERSON), phone.export_events(collector.input_directory / "events.csv")
    phone.export(collector.input_directory)
    with pytest.raises(DataError, match="opens with this key"):
        collect(
            collector.input_directory, collector.output_directory, RELEASED / "test-journal.key"
        )
    for directory in (collector.input_directory, collector.directory):
        with pytest.raises(ExportError, match="folder"):
            collect(directory, collector.input_directory, collector.key_path)
    for _ in range(2):
        output_directory = collector.input_directory / "tables"
        assert (
            main(
                [
                    "collect",
                    str(collector.input_directory),
                    "--key",
                    str(collector.key_path),
                    "-o",
                    str(output_directory),
                    "--json",
                ]
            )
            == 0
        )
        results = json.loads(capsys.readouterr().out.splitlines()[-1])
        assert (results["models"][tree_model.name]["rows"], results["findings"]) == (1, [])


def test_outcomes_are_blank_for_version_with_inverted_coding(
    collector, tree_model, trees_path, tmp_path
):
    outcome = tree_model._bundle.manifest["outcome"] | {"bad": ["0"]}
    recoded_model = pocketcare.load(
        copy_bundle_with_version(trees_path, tmp_path, 2, outcome=outcome)
    )
    phone = collector.create_phone()
    for case, model, value in (("a", tree_model, 1), ("b", tree_model, 0), ("c", recoded_model, 0)):
        phone.record(model, PERSON, case=case)
        phone.record_outcome(model, case, value)
    expected = [("a", "", "conflict"), ("b", "", "conflict"), ("c", "0", "done")]
    assert collect_outcomes(collector, [phone]) == expected
