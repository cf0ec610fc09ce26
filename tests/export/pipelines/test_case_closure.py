"""Test that `is_case_open` agrees with the follow-up statuses that `collect` writes."""

import random
from datetime import timedelta

import pytest

import pocketcare
from support.factories import copy_bundle_with_version
from support.phones import START_TIME, ExportCollector
from support.released import FIXTURES, PERSON

SECONDS_PER_DAY = 86_400
CASE_COUNT = 60


def generate_visit_days(rng, follow_up_days):
    """Return sorted visit times in days. Half of the cases end within a second of the limit."""
    limit_seconds = round((follow_up_days or 30) * SECONDS_PER_DAY)
    span_seconds = rng.choice(
        [limit_seconds + rng.randint(-1, 1), rng.randint(1, 2 * limit_seconds)]
    )
    offsets = [0, *(rng.randrange(span_seconds) for _ in range(rng.randint(0, 2))), span_seconds]
    start_seconds = rng.randrange(10 * SECONDS_PER_DAY)
    return [(start_seconds + offset) / SECONDS_PER_DAY for offset in sorted(offsets)]


@pytest.mark.parametrize(("seed", "follow_up_days"), list(enumerate([None, 0.5, 7, 30.1])))
def test_case_is_open_iff_collect_gives_every_visit_the_outcome(tmp_path, seed, follow_up_days):
    rng = random.Random(seed)
    records = {"follow_up_days": follow_up_days} if follow_up_days else {}
    model = pocketcare.load(
        copy_bundle_with_version(FIXTURES / "net.pcare", tmp_path, 2, records=records)
    )
    collector = ExportCollector(tmp_path)
    phone = collector.create_phone()
    decisions = {}
    for case in (f"case-{index}" for index in range(CASE_COUNT)):
        *earlier_days, last_day = generate_visit_days(rng, follow_up_days)
        has_outcome = rng.random() < 0.25
        decisions[case] = pocketcare.is_case_open(
            START_TIME + timedelta(earlier_days[0]),
            model.follow_up_days,
            has_outcome=has_outcome,
            now=START_TIME + timedelta(last_day),
        )
        # The last visit reuses the case whatever the decision, so that both directions are tested.
        for day in earlier_days:
            phone.set_day(day).record(model, PERSON, case=case)
        if has_outcome:
            phone.record_outcome(model, case, rng.randint(0, 1))
        phone.set_day(last_day).record(model, PERSON, case=case)
        if not has_outcome:
            phone.set_day(last_day + rng.random()).record_outcome(model, case, rng.randint(0, 1))
    phone.set_day(200).export(collector.input_directory)
    collector.collect_exports()

    statuses = {case: set() for case in decisions}
    for row in collector.read_rows(model.name):
        statuses[row["case"]].add(row["follow_up"])
    assert {case: statuses[case] == {"done"} for case in decisions} == decisions
    assert set(decisions.values()) == {True, False}
    expected_statuses = {"done", "after_outcome", *(["too_early"] if follow_up_days else [])}
    assert set().union(*statuses.values()) == expected_statuses
