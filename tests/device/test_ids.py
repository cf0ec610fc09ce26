import pytest
from hypothesis import given
from hypothesis import strategies as st

from pocketcare.inputs.ids import normalize_id


@pytest.mark.parametrize(
    "aliases",
    [(7, "7", "007", 7.0, " 7.00 "), ("P-01", " p-01"), ("", None, "NA", float("nan")), (0, "000")],
)
def test_normalize_id_merges_equivalent_values(aliases):
    assert len(set(map(normalize_id, aliases))) == 1


@given(st.integers(10**15, 10**25))
def test_normalize_id_distinguishes_adjacent_long_ids(number):
    assert normalize_id(str(number)) == normalize_id(number) != normalize_id(str(number + 1))
