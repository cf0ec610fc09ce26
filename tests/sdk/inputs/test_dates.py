"""Tests of calendar conversion and of date fields."""

from datetime import date, datetime

import numpy as np
import pandas as pd
import pytest
from convertdate import coptic

from pocketcare import Field, InputError
from pocketcare.inputs import FieldEncoder, encode_column, get_supported_range
from pocketcare.inputs.calendars import CALENDARS, from_epoch_day, to_epoch_day

DAY = (date(2025, 1, 15) - date(1970, 1, 1)).days
COPTIC_YEAR_OFFSET = 276


def create_encoder(calendar="gregorian", **attributes):
    attributes = {"range": get_supported_range(calendar)} | attributes
    return FieldEncoder(Field("visit", "date", calendar=calendar, **attributes))


def test_ethiopian_conversion_matches_convertdate():
    for epoch_day in range(-25_000, 47_000, 17):
        year, month, day = coptic.from_gregorian(*from_epoch_day(epoch_day))
        expected = (year + COPTIC_YEAR_OFFSET, month, day)
        assert from_epoch_day(epoch_day, "ethiopian") == expected
        assert to_epoch_day(*expected, "ethiopian") == epoch_day


@pytest.mark.parametrize(
    ("bikram_sambat", "gregorian"),
    [
        ((2072, 1, 12), (2015, 4, 25)),  # the Gorkha earthquake
        ((2072, 6, 3), (2015, 9, 20)),  # the constitution
        ((2065, 2, 15), (2008, 5, 28)),  # the republic
    ],
)
def test_bikram_sambat_conversion_matches_known_dates(bikram_sambat, gregorian):
    assert to_epoch_day(*bikram_sambat, "bikram_sambat") == to_epoch_day(*gregorian)


@pytest.mark.parametrize("calendar", CALENDARS)
def test_decode_value_round_trips(calendar):
    encoder = create_encoder(calendar)
    for epoch_day in range(get_supported_range(calendar)[0], DAY, 211):
        assert encoder.encode_answer(encoder.field.decode_value(epoch_day)) == epoch_day
    for epoch_day in encoder.field.range:
        assert to_epoch_day(*from_epoch_day(epoch_day, calendar), calendar) == epoch_day


@pytest.mark.parametrize(
    ("calendar", "answers"),
    [
        ("gregorian", ["2025-01-15", "2025/1/15", "15/01/2025", "1/15/2025", "15.01.2025"]),
        ("gregorian", ["20250115", 20250115, 45672, 45672.5, "45672", "2025-01-15T23:30:00+03:00"]),
        ("gregorian", ["1/15/2025 3:04 PM", "15JAN2025", "15 janv. 2025", "15 января 2025"]),
        ("ethiopian", ["2017-05-07", "2017-05-07 ዓ.ም.", "15/01/2025 G.C."]),
        ("bikram_sambat", ["2081-10-02", "२०८१/१०/०२", "2025-01-15 AD"]),
    ],
)
def test_encode_answer_reads_each_spelling(calendar, answers):
    assert [create_encoder(calendar).encode_answer(text) for text in answers] == [DAY] * len(
        answers
    )


@pytest.mark.parametrize("calendar", CALENDARS)
def test_answer_that_names_its_calendar_is_converted(calendar):
    encoder = create_encoder(calendar)
    answers = [date(2025, 1, 15), datetime(2025, 1, 15, 23), np.datetime64("2025-01-15T10:00")]
    answers += [pd.Timestamp("2025-01-15 23:00", tz="Asia/Kathmandu"), "Wed, January 15th, 2025"]
    answers += ["7 Tir 2017", "ጥር 7, 2017", "२ माघ २०८१", "2081-10-02 BS", "2017-05-07 E.C."]
    assert [encoder.encode_answer(answer) for answer in answers] == [DAY] * len(answers)
    times = pd.Series(pd.to_datetime(["2025-01-15 23:00", None]))
    for column in (times, times.dt.tz_localize("America/Lima"), times.dt.date, times.to_numpy()):
        np.testing.assert_array_equal(encode_column(encoder, column), [DAY, np.nan])


@pytest.mark.parametrize(
    ("attributes", "answer", "code"),
    [
        ({}, "01/02/2025", "ambiguous_date"),
        ({}, "15-Jan-25", "ambiguous_date"),
        ({"calendar": "ethiopian"}, "13/05/2016", "ambiguous_date"),
        ({"date_order": "dmy"}, "01/15/2025", "not_a_date"),
        ({}, "2025-02-33", "not_a_date"),
        ({}, "2025-01", "not_a_date"),
        ({}, 20103, "not_a_date"),
        ({}, "1900-01-01", "wrong_calendar"),
        ({}, "2081-10-02", "wrong_calendar"),
        ({}, "2016-13-02", "wrong_calendar"),
        ({"calendar": "ethiopian"}, "2015-01-31", "wrong_calendar"),
        ({"calendar": "ethiopian", "range": (0, DAY)}, "2025-01-15", "wrong_calendar"),
        ({"calendar": "bikram_sambat", "default": "today"}, "2025-01-15", "wrong_calendar"),
        ({"range": (0, DAY - 1)}, date(2025, 1, 15), "out_of_range"),
    ],
)
def test_encode_answer_rejects_doubtful_date(attributes, answer, code):
    encoder = create_encoder(**attributes)
    with pytest.raises(InputError) as error:
        encoder.encode_answer(answer)
    assert error.value.problems[0].code == code
    assert np.isnan(encoder.encode_answer_leniently(answer))


def test_early_day_number_is_read_if_range_excludes_other_origins():
    assert create_encoder(range=(-9000, DAY)).encode_answer(25_569) == 0


def test_declarations_settle_order_and_century():
    assert create_encoder(date_order="dmy").encode_answer("01/02/2025") == DAY + 17
    assert create_encoder(date_order="mdy").encode_answer("01/02/2025") == DAY - 13
    assert create_encoder(default="today").encode_answer("15-Jan-25") == DAY
