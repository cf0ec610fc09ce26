"""Benchmark `collect` on many simulated devices, and call ranking on the learners logs."""

import contextlib
import io
import json
import shutil
import sys
import uuid
from datetime import timedelta
from pathlib import Path

import numpy as np
import pandas as pd

import pocketcare
from examples.cohorts import get_public_data_path
from pocketcare.bundle.keys import import_nacl, parse_key
from pocketcare_export.bundling import signing

from .harness import (
    BENCH_DIRECTORY,
    build_bundle,
    is_up_to_date,
    load_example_spec,
    measure_command,
    time_runners,
)
from .tables import format_duration, format_with_maximum, print_table, print_target

ENTRIES_PER_DEVICE = 1000
DEVICE_COUNTS = (100, 1000)
TOP_K_VALUES = (20, 50)


def simulate_device_exports(directory: Path, model: pocketcare.Model) -> None:
    """Re-encrypt one real store export under new IDs for each simulated device.

    Half of the entries are outcomes.
    """
    with contextlib.redirect_stdout(io.StringIO()):
        signing.generate_key_pair(directory / "journal", "journal")
    public_key = (directory / "journal.pub").read_text()
    rows = model.made_up_rows()
    store = pocketcare.Store(directory / "store.db", public_key)
    for case_id in range(ENTRIES_PER_DEVICE // 2):
        row = rows[case_id % len(rows)]
        store.record(model, row, model.predict(row), case=case_id)
        store.record_outcome(model, case_id, model.outcome_fields[0].values[case_id % 2])
    header, *lines = map(json.loads, store.export(directory).path.read_text().splitlines())
    boxes = [signing.load_sealed_box(directory / "journal.key")]
    nacl_public = import_nacl("public")
    entries = [signing.decrypt_entry(boxes, line["sealed"]) for line in lines]
    box = nacl_public.SealedBox(nacl_public.PublicKey(parse_key(public_key, "journal-public")))
    for device_index in range(max(DEVICE_COUNTS)):
        device = {"device": f"D-{uuid.uuid4().hex}"}
        path = (
            directory
            / "exports"
            / str(device_index // min(DEVICE_COUNTS))
            / f"{device_index}.jsonl"
        )
        path.parent.mkdir(parents=True, exist_ok=True)
        with path.open("w") as file:
            print(json.dumps(header | device), file=file)
            for line, entry in zip(lines, entries, strict=True):
                new_id = {"id": uuid.uuid4().hex}
                text = json.dumps(
                    entry | device | new_id | {"case": f"{device_index}-{entry['case']}"}
                )
                ciphertext = box.encrypt(text.ljust(2048).encode()).hex()
                print(json.dumps(line | new_id | {"sealed": ciphertext}), file=file)


def benchmark_collect() -> None:
    directory = BENCH_DIRECTORY / "fleet"
    shutil.rmtree(directory, ignore_errors=True)
    path, _ = build_bundle("pooled-cohort", load_example_spec("pooled_cohort"), None)
    simulate_device_exports(directory, model := pocketcare.load(path))
    rows = []
    seconds_per_entry = []
    for device_count, export_directory in zip(
        DEVICE_COUNTS, (directory / "exports/0", directory / "exports"), strict=True
    ):
        arguments = (
            export_directory,
            "--key",
            directory / "journal.key",
            "-o",
            directory / "tables",
        )
        seconds, peak_bytes = measure_command("pocketcare_export.cli", "collect", *arguments)
        table = pd.read_csv(directory / "tables" / f"{model.name}.csv", usecols=["case"])
        assert table.case.nunique() == len(table) == device_count * ENTRIES_PER_DEVICE // 2
        seconds_per_entry.append(seconds / device_count / ENTRIES_PER_DEVICE)
        rows.append(
            {
                "devices": device_count,
                "time": format_duration(seconds),
                "for each entry": format_duration(seconds_per_entry[-1]),
                "peak memory (1 GB)": format_with_maximum(peak_bytes / 1e9, 1, " GB"),
            }
        )
    shutil.rmtree(directory)
    print_table(
        f"`collect`, with {ENTRIES_PER_DEVICE:,} sealed entries on each simulated device", rows
    )
    measurement = (
        f"{peak_bytes / 1e6:.0f} MB; "
        f"{seconds_per_entry[1] / seconds_per_entry[0]:.2f}x the time for each entry of 100 devices"
    )
    is_met = peak_bytes < 1e9 and seconds_per_entry[1] < 1.5 * seconds_per_entry[0]
    print_target("Collecting 1,000 devices", "under 1 GB, and linear", measurement, is_met)


def benchmark_call_list() -> None:
    spec = load_example_spec("learners")
    train = get_public_data_path("learners_2013.csv.gz")
    test = get_public_data_path("learners_2014.csv.gz")
    # Shared with the churn benchmark.
    if not is_up_to_date(path := BENCH_DIRECTORY / "learners.pcare"):
        build_bundle("learners", spec, train, test=test)
    model = pocketcare.load(path)
    log = pd.read_csv(test, parse_dates=["date"])
    log = log[~log.learner.isin(pd.read_csv(train).learner)]
    log.to_csv(log_path := BENCH_DIRECTORY / "calls.csv", index=False)
    churn_gap, horizon = (timedelta(spec["outcome"][key]) for key in ("churn_gap", "horizon"))
    active_days = log[["learner", "date"]].drop_duplicates().sort_values(["learner", "date"])
    # Find the days that start an inactive period longer than the churn gap. The log must cover the
    # whole gap.
    next_active_day = (
        active_days.groupby("learner").date.shift(-1).fillna(log.date.max() + timedelta(1))
    )
    churn_starts = active_days[next_active_day - active_days.date > churn_gap]
    dates = pd.date_range(
        log.date.min() + timedelta(45), log.date.max() - churn_gap - horizon, freq="21D"
    )
    precisions: dict[str, list[list[float]]] = {}
    for as_of in dates:
        idle_time = as_of - active_days[active_days.date <= as_of].groupby("learner").date.max()
        idle_time = (
            idle_time[idle_time < churn_gap]
            .sample(frac=1, random_state=0)
            .sort_values(ascending=False, kind="stable")
        )
        churned_learners = set(
            churn_starts[
                churn_starts.date.between(as_of - churn_gap, as_of + horizon, "neither")
            ].learner.astype(str)
        )
        call_list = pocketcare.calls(model, log_path, as_of.date(), max(TOP_K_VALUES)).calls
        active_learners = list(idle_time.index.astype(str))
        for name, ranking in {
            "`calls`": [call.learner for call in call_list],
            "days since last use": active_learners,
        }.items():
            precisions.setdefault(name, []).append(
                [
                    np.mean([learner in churned_learners for learner in ranking[:k]])
                    for k in TOP_K_VALUES
                ]
            )
        precisions.setdefault("anyone who has not left", []).append(
            [np.mean([learner in churned_learners for learner in active_learners])] * 2
        )
    print(
        f"\nThe model learned from the 2013 learners log, and ranks the other learners of 2014 on "
        f"{len(dates)} days, three weeks apart. To stop is to begin {churn_gap.days} idle days within "
        f"{horizon.days} days. Both rankings leave out those who have left already, and ties in days "
        "away are broken at random."
    )
    rows = [
        {"ranked by": name}
        | {
            f"top {k}: mean (range)": f"{values.mean():.0%} ({values.min():.0%} to {values.max():.0%})"
            for k, values in zip(TOP_K_VALUES, np.transpose(ranking_precisions), strict=True)
        }
        for name, ranking_precisions in precisions.items()
    ]
    print_table("Who to call: the share who go on to stop", rows)
    seconds = time_runners(
        {"": lambda _: pocketcare.calls(model, log_path, dates[-1].date())}, [0], 1
    )[""]
    print(f"\nOne list from {len(log):,} events takes {format_duration(seconds)}.")


if __name__ == "__main__":
    for part in sys.argv[1:] or ("calling", "collecting"):
        {"calling": benchmark_call_list, "collecting": benchmark_collect}[part]()
