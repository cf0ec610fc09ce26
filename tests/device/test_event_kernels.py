"""Compare each event kernel with a slow, obvious implementation."""

import math
import subprocess
import sys
from array import array
from datetime import UTC, date, datetime, timedelta, timezone
from itertools import pairwise
from zoneinfo import ZoneInfo

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from pocketcare import InputError
from pocketcare.core.event_counts import aggregate_daily_counts, build_span_mask, find_active_days
from pocketcare.core.event_features import WINDOWS, FeatureExtractor
from pocketcare.core.event_rows import distribute_rows, is_first_cell_repeated, split_columns
from pocketcare.core.event_times import collect_ambiguous_times
from pocketcare.events.features import list_feature_names
from pocketcare.events.timestamps import TimeParser, infer_day_first
from support.released import FIXTURES

DAY = 86_400
TODAY = 20_000
ZONE_NAMES = ["UTC", "Asia/Yangon", "Europe/Madrid", "America/St_Johns", "Australia/Lord_Howe"]

timestamps = st.datetimes(datetime(1979, 12, 30), datetime(2200, 1, 2))
utc_offsets = st.integers(-1439, 1439).map(lambda minutes: timezone(timedelta(minutes=minutes)))
zoned_timestamps = st.builds(
    lambda time, zone: time.replace(tzinfo=zone),
    timestamps,
    st.none() | st.just(UTC) | utc_offsets | st.sampled_from(ZONE_NAMES).map(ZoneInfo),
)
iso_texts = st.builds(
    datetime.isoformat,
    zoned_timestamps,
    st.sampled_from("T "),
    st.sampled_from(["minutes", "seconds", "milliseconds", "microseconds"]),
) | st.dates().map(str)
unix_times = st.builds(
    lambda seconds, scale, convert: convert(seconds * scale),
    st.integers(315_400_000, 7_258_300_000),
    st.sampled_from([1, 10**3, 10**6, 10**9, 10**12, -1]),
    st.sampled_from([int, float, str]),
)
damaged_texts = st.builds(
    lambda text, index, insertion, length: text[:index] + insertion + text[index + length :],
    iso_texts,
    st.integers(0, 32),
    st.sampled_from(["", *"01369:-+.ZT \0é၁"]),
    st.sampled_from([0, 1, 1, 40]),
)


def parse_or_get_code(parse, time):
    try:
        return parse(time)
    except InputError as error:
        return error.problems[0].code


@settings(max_examples=300)
@given(
    st.sampled_from(ZONE_NAMES),
    st.lists(zoned_timestamps | st.dates() | iso_texts | unix_times | damaged_texts | st.floats()),
)
def test_parse_time_matches_general_parser(zone_name, times):
    parser = TimeParser(zone_name)
    expected = [parse_or_get_code(parser.parse_other_time, time) for time in times]
    assert [parse_or_get_code(parser.parse_time, time) for time in times] == expected
    valid_times = [
        time for time, result in zip(times, expected, strict=True) if type(result) is int
    ]
    assert list(parser.parse_times(valid_times)) == [item for item in expected if type(item) is int]


def test_parse_time_matches_general_parser_at_field_limits():
    parser = TimeParser("Asia/Yangon")
    dates = [
        f"{year}-{month:02}-{day:02}"
        for year in (1979, 1980, 2000, 2023, 2024, 2100, 2199, 2200)
        for month in range(14)
        for day in (0, 1, 28, 29, 30, 31, 32)
    ]
    clocks = ["23:59:59", "24:01", "10:60", "10:00:60", "10:00:", "10:00:00.", "10:00+24:00"]
    for text in dates + [f"2024-03-01T{clock}" for clock in [*clocks, "10:00Z", "10:00Zx"]]:
        expected = parse_or_get_code(parser.parse_other_time, text)
        assert parse_or_get_code(parser.parse_time, text) == expected, text


@pytest.mark.parametrize("zone_name", ZONE_NAMES)
def test_parse_times_follows_offset_changes_over_several_years(zone_name):
    parser = TimeParser(zone_name)
    times = range(1_230_000_000, 1_330_000_000, 20_011)
    assert list(parser.parse_times(times)) == list(map(parser.parse_other_time, times))


@given(st.lists(st.sampled_from(["13/01/2024", " 1-2-24", "1/13/24"]) | iso_texts | unix_times))
def test_collect_ambiguous_times_preserves_day_first_inference(times):
    expected = parse_or_get_code(infer_day_first, map(str, times))
    assert parse_or_get_code(infer_day_first, collect_ambiguous_times([times])) == expected


def find_skewed_indexes(days, as_of):
    """Return the indexes of the skewed items of `days`, which are in logging order."""
    active_days = sorted(set(days))
    periods = []
    for day in active_days:
        if not periods or day - periods[-1][-1] > 45:
            periods.append([])
        periods[-1].append(day)
    end_day = max(days, default=0) if as_of is None else as_of
    past_periods = [period for period in periods if period[0] <= end_day + 45]
    future_days = active_days[sum(map(len, past_periods)) :]
    reset_days = [
        later[0]
        for earlier, later in pairwise(past_periods)
        if as_of is not None and later[0] - earlier[-1] > 5 * 365
    ]
    first_day = max(reset_days, default=0)
    skewed = {index for index, day in enumerate(days) if day < first_day}
    if future_days and (2 * len(future_days) < len(active_days) or future_days[0] > end_day + 365):
        skewed |= {index for index, day in enumerate(days) if day in future_days}
    main_period = max(
        (period for period in reversed(past_periods) if period[0] >= first_day), key=len, default=[]
    )
    main_indexes = [index for index, day in enumerate(days) if day in main_period]
    main_days = [days[index] for index in main_indexes]
    if len(main_period) >= 4 and main_days == sorted(main_days):
        unordered = {
            index
            for index, day in enumerate(days)
            if (first_day <= day < main_period[0] and index > main_indexes[0])
            or (day > main_period[-1] and index < main_indexes[-1])
        }
        if 2 * len({days[index] for index in unordered}) <= len(main_period):
            skewed |= unordered
    valid_days = sorted(
        {day for index, day in enumerate(days) if index not in skewed and day <= end_day}
    )
    for earlier_count, (earlier, later) in enumerate(pairwise(valid_days), 1):
        if later - earlier > 365 and 2 * earlier_count < len(valid_days):
            skewed |= {index for index, day in enumerate(days) if day <= earlier}
    return skewed


def aggregate_slowly(seconds, counts, kinds, kind_count, has_clock, as_of):
    days = [time // DAY for time in seconds]
    skewed = find_skewed_indexes(days, as_of)
    included = [
        index
        for index, day in enumerate(days)
        if index not in skewed and counts[index] and (as_of is None or day <= as_of)
    ]
    active_days = sorted({days[index] for index in included})
    cells = []
    for day in active_days:
        indexes = [index for index in included if days[index] == day]
        cells.append(sum(counts[index] for index in indexes))
        for kind in range(1, kind_count + 1):
            cells.append(sum(counts[index] for index in indexes if kinds[index] == kind))
        if has_clock:
            times = sorted(seconds[index] for index in indexes)
            gaps = [later - earlier for earlier, later in pairwise(times)]
            cells.append(1 + sum(gap > 1800 for gap in gaps))
            cells.append(math.ceil(sum(gap for gap in gaps if gap <= 1800) / 60))
    return (
        array("q", active_days),
        array("f", cells),
        [index for index in included if kinds[index] < 0],
        sum(counts[index] for index in skewed),
    )


def generate_event_times(rng):
    """Return times in runs of active days, whose gaps are near the limits of skew detection."""
    day = TODAY + rng.choice([-4000, -500, -60, 0, 45, 46, 365, 366])
    runs = []
    for _ in range(rng.randint(0, 4)):
        run = []
        for _ in range(rng.choice([1, 1, 2, 3, 4, 8])):
            day += rng.choice([1, 1, 3, 45]) if run else 0
            clocks = rng.choices([0, 1, 60, 1800, 1801, 3601, DAY - 1], k=rng.randint(1, 4))
            run += [day * DAY + clock for clock in clocks]
        runs.append(run)
        day += rng.choice([45, 46, 365, 366, 1825, 1826])
    if rng.random() < 0.5:
        rng.shuffle(runs)
    times = [time for run in runs for time in run]
    return rng.sample(times, len(times)) if rng.random() < 0.2 else times


@settings(max_examples=100)
@given(st.randoms(use_true_random=True), st.sampled_from([0, 1, 5, 40]), st.booleans())
def test_aggregate_daily_counts_matches_oracle(rng, kind_count, has_clock):
    for _ in range(20):
        seconds = generate_event_times(rng)
        counts = rng.choices([0, 1, 1, 1, 7, 10**9], k=len(seconds))
        kinds = [rng.randint(-1, kind_count) for _ in seconds]
        near_day = rng.choice(seconds or [0]) // DAY + rng.choice([-366, -365, -46, -45, 0, 9])
        options = kind_count, has_clock, rng.choice([None, TODAY, near_day, near_day])
        actual = aggregate_daily_counts(array("q", seconds), array("d", counts), kinds, *options)
        assert actual == aggregate_slowly(seconds, counts, kinds, *options)


@given(st.lists(st.tuples(st.integers(0, 2**33 - 1), st.integers(0, 2))), st.integers(1, 40))
def test_find_active_days_and_span_mask_match_oracle(events, repeat_count):
    events = events * repeat_count
    seconds = array("q", [time for time, _ in events])
    counts = array("d", [count for _, count in events])
    days = [time // DAY for time in seconds]
    expected_days = sorted({time // DAY for time, count in events if count})
    assert list(find_active_days(seconds, counts)) == expected_days
    assert list(find_active_days(seconds, None)) == sorted(set(days))
    first_day, last_day = sorted([*days, 0, 0][:2])
    expected_mask = bytes(first_day <= day <= last_day for day in days)
    assert build_span_mask(seconds, first_day, last_day) == expected_mask


def compute_features_slowly(counts_by_day, metric_count, as_of, window_length):
    """Return {name: value} for metrics that are named by their index."""
    counts_by_age = {as_of - day: row for day, row in counts_by_day.items() if day <= as_of}
    features = {}
    for metric in range(metric_count):
        counts = {age: row[metric] for age, row in counts_by_age.items() if row[metric]}
        for window in WINDOWS:
            window_counts = [count for age, count in counts.items() if age < window]
            features[f"{metric}_{window}d"] = sum(window_counts)
            features[f"{metric}_active_days_{window}d"] = len(window_counts)
            features[f"{metric}_max_{window}d"] = max(window_counts, default=0)
        features[f"{metric}_today"] = counts.get(0, 0)
        features[f"{metric}_days_since"] = min([window_length, *counts])
        features[f"{metric}_trend"] = features[f"{metric}_7d"] / (features[f"{metric}_30d"] + 1)
    total = sum(row[0] for row in counts_by_age.values())
    days_since_first = max(counts_by_age, default=0)
    return features | {
        "days_since_first": days_since_first,
        "events_total": total,
        "active_days_total": len(counts_by_age),
        "events_per_active_day": total / max(len(counts_by_age), 1),
        "active_share": len(counts_by_age) / (days_since_first + 1),
    }


@given(
    st.randoms(use_true_random=True),
    st.sampled_from([1, 3, 8, 40]),
    st.sampled_from([90, 91, 1000]),
    st.sets(st.integers(-3, 32) | st.integers(85, 93) | st.integers(0, 1100)),
    st.integers(0, 3),
)
def test_feature_extractor_matches_oracle(rng, metric_count, window_length, ages, idle_days):
    def generate_counts():
        return [rng.randint(1, 9), *rng.choices([0, 0, 1, 5, 2**30], k=metric_count - 1)]

    counts_by_day = {TODAY - age: generate_counts() for age in sorted(ages, reverse=True)}
    days = np.array(list(counts_by_day), np.int64)
    counts = np.array(list(counts_by_day.values()), np.float32).reshape(-1, metric_count)
    names = list_feature_names(list(map(str, range(metric_count))))
    extractor = FeatureExtractor(metric_count, window_length)
    expected = compute_features_slowly(counts_by_day, metric_count, TODAY, window_length)
    row = dict.fromkeys(names, 0.0)
    extractor.fill_row(row, names, days, counts, TODAY)
    assert row == expected
    assert extractor.compute_values(days, counts, TODAY) == list(row.values())
    assert extractor.compute_rows([((days, counts), TODAY)] * 2).tolist() == [[*row.values()]] * 2

    added_counts = np.array([generate_counts() for _ in range(15)], np.float32).reshape(5, 3, -1)
    added_counts[rng.randrange(5), 1:] = 0
    simulated_rows = extractor.simulate_rows(days, counts, TODAY, added_counts, idle_days)
    for schedule, values in zip(added_counts.swapaxes(0, 1).tolist(), simulated_rows, strict=True):
        history = {day: cells for day, cells in counts_by_day.items() if day <= TODAY}
        history |= {day: cells for day, cells in enumerate(schedule, TODAY + 1) if cells[0]}
        assert dict(zip(names, values, strict=True)) == compute_features_slowly(
            history, metric_count, TODAY + 5 + idle_days, window_length
        )


@given(st.lists(st.sampled_from(["", "a", "ab", "1", 1, 1.0, None])), st.integers(0, 5))
def test_row_kernels_match_oracle(cells, start):
    assert is_first_cell_repeated(cells, start) == bool(cells and cells[0] in cells[start:])

    indexes = list(range(len(cells)))
    events = [{"cell": cell, "index": index} for index, cell in enumerate(cells)]
    events[start:] = [dict(reversed(event.items())) for event in events[start:]]
    expected_columns = {"index": indexes, "cell": cells} if cells else None
    assert split_columns(events, ("index", "cell")) == expected_columns
    assert split_columns([*events, {"index": 0, "other": 0}], ("index", "cell")) is None
    assert split_columns([*events, {"index": 0, "cell": 0, "extra": 0}], ("index", "cell")) is None

    groups = {str(cell): ([], []) for cell in cells if cell != ""}
    skipped_indexes = distribute_rows(cells, [indexes, cells], groups.get)
    assert skipped_indexes == [index for index in indexes if cells[index] == ""]
    for name, columns in groups.items():
        expected_indexes = [index for index in indexes if str(cells[index]) == name]
        assert columns == (expected_indexes, [cells[index] for index in expected_indexes])


ONE_TIME = array("q", [TODAY * DAY])
ONE_DAY = array("q", [TODAY])
EXTRACTOR = FeatureExtractor(2, 90)
TWO_COUNTS = array("f", [1, 1])


@pytest.mark.parametrize(
    ("kernel", "arguments"),
    [
        (aggregate_daily_counts, (array("q", [-1]), None, None, 0, True, None)),
        (aggregate_daily_counts, (array("q", [2**33]), None, None, 0, True, None)),
        (aggregate_daily_counts, (array("i", [1]), None, None, 0, True, None)),
        (aggregate_daily_counts, (ONE_TIME, array("d"), None, 0, True, None)),
        (aggregate_daily_counts, (ONE_TIME, None, [], 1, True, None)),
        (aggregate_daily_counts, (ONE_TIME, None, [2], 1, True, None)),
        (aggregate_daily_counts, (ONE_TIME, None, None, -1, True, None)),
        (find_active_days, (np.zeros(4, np.int64)[::2], None)),
        (FeatureExtractor, (0, 90)),
        (FeatureExtractor, (1, 89)),
        (EXTRACTOR.compute_values, (ONE_DAY, array("f", [1]), TODAY)),
        (EXTRACTOR.compute_values, (ONE_DAY, array("d", [1, 1]), TODAY)),
        (EXTRACTOR.compute_values, (array("q", [-(2**63)]), TWO_COUNTS, TODAY)),
        (EXTRACTOR.fill_row, ({}, ["name"], ONE_DAY, TWO_COUNTS, TODAY)),
        (EXTRACTOR.simulate_rows, (ONE_DAY, TWO_COUNTS, TODAY, np.ones((1, 1, 1), "f4"), 0)),
        (EXTRACTOR.simulate_rows, (ONE_DAY, TWO_COUNTS, TODAY, np.ones((1, 1, 2), "f4"), -1)),
        (distribute_rows, (["a"], [[]], lambda name: ([],))),
        (distribute_rows, (["a"], [[1]], lambda name: ())),
        (distribute_rows, (["a"], [[1]], lambda name: ((),))),
    ],
)
def test_kernel_rejects_invalid_shape_or_index(kernel, arguments):
    with pytest.raises(ValueError, match=r"expected|must"):
        kernel(*arguments)


def test_features_sum_huge_counts_at_both_ends_of_time_range(churn_model):
    for day in (date(1980, 1, 1), date(2199, 12, 31)):
        events = [{"time": day, "kind": "quiz", "count": 10**9}] * 3
        assert churn_model.features(events, day)["events_total"] == 3e9


NUMPY_FREE_SCRIPT = """
import sys
from datetime import date, datetime, timedelta, timezone

import pocketcare

model = pocketcare.load(sys.argv[1])
times = [
    "2025-03-01", "2025-03-02T10:00:00", "2025-03-02T10:00:00Z", "3 Mar 2025 21:05", 1741000000,
    1741000000500.0, "1741000000", date(2025, 3, 4), datetime(2025, 3, 5, 8),
    datetime(2025, 3, 5, tzinfo=timezone(timedelta(hours=-5))),
    "2024-11-01", "2001-01-01", "2037-01-01",
]
for extra_keys in (
    {"kind": "quiz"}, {"Kind": "QUIZ", "count": 300}, {"kind": None, "count": None},
    {"kind": "new", "count": "2"},
):
    row = model.features([{"time": time, **extra_keys} for time in times], "2025-03-06")
    codes = {warning.code for warning in model.predict(row).warnings}
assert {"wrong_clock", "unknown_kind"} <= codes, codes
model.predict(model.features([], date(2025, 3, 6)))
assert "numpy" not in sys.modules
"""


@pytest.mark.parametrize("directory_name", ["format-1", "format-2"])
def test_churn_prediction_does_not_import_numpy(directory_name):
    bundle_path = FIXTURES.with_name(directory_name) / "churn.pcare"
    subprocess.run([sys.executable, "-c", NUMPY_FREE_SCRIPT, bundle_path], check=True)
