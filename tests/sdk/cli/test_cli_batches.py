"""Test that the vectorized paths for large files match the row-by-row paths."""

import csv
import io
import re

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from pocketcare import Field, InputError
from pocketcare.cli import main, table_runner
from pocketcare.cli.float_format import format_decimals
from pocketcare.inputs import REJECTED, encode_column
from pocketcare.inputs.fields import FieldEncoder
from pocketcare.tabular import formats, grid, text
from pocketcare.tabular.grid import ByteGrid
from pocketcare.tabular.reader import TableReader
from support.clinical_rules import simulate_pressure_table
from support.factories import simulate_survival_patients
from support.released import FIXTURES

FLOAT_PATTERN = re.compile(r"-?\d+\.\d{5,}(?:e-\d+)?|-?\d(?:\.\d+)?e-\d+")
CELLS = ["1", "2.5", "", " ", " x", "é", "名", "a b", '"q"', '"a,b"', '"', '"x\ny"', "a", "b", "\0"]


def read_rows_and_errors(path, **options):
    file = TableReader(path, verbatim_columns=["a", "b", "c"], encoding="utf-8")
    rows = []
    parse_errors = {}
    try:
        for chunk in file.iter_chunks(**options):
            rows += zip(chunk.line_numbers, *chunk.columns.values(), strict=True)
            parse_errors |= chunk.parse_errors
    except InputError as error:
        return str(error)
    return rows, parse_errors, file.repeated_header_lines


@settings(max_examples=300)
@given(
    st.lists(
        st.one_of(
            st.lists(st.sampled_from(CELLS[:3]), min_size=3, max_size=3),
            st.lists(st.sampled_from(CELLS), min_size=3, max_size=3),
            st.lists(st.sampled_from(CELLS), max_size=4),
            st.just(["a", "b", "c"]),
        ),
        max_size=14,
    ),
    st.integers(1, 20),
    st.sampled_from(["\n", ""]),
)
def test_block_parser_matches_line_parser(tmp_path_factory, rows, block_size, terminator):
    path = tmp_path_factory.getbasetemp() / "blocks.csv"
    path.write_text("\n".join(["A title", "a,b,c", *map(",".join, rows)]) + terminator, "utf-8")
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(text, "_BLOCK_CHARACTERS", block_size)
        patch.setattr("pocketcare.tabular.reader._PACKED_BLOCKS", 3)
        block_results = read_rows_and_errors(path), read_rows_and_errors(path, is_packed=True)
        line_sources = [
            source._replace(iter_blocks=None)
            for source in formats.list_record_sources(path, "utf-8")
        ]
        patch.setattr("pocketcare.tabular.reader.list_record_sources", lambda *_: line_sources)
        assert block_results == (read_rows_and_errors(path),) * 2


@given(st.lists(st.text("ab1é", max_size=40), min_size=1, max_size=40), st.sampled_from([1, 17]))
def test_packed_column_factorization_round_trips(cells, slot_bits):
    column = ByteGrid("".join(f"x,{cell}\n" for cell in cells * 2), ",", 2).columns[1]
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(grid, "_SLOT_BITS", slot_bits)
        texts, indexes = column.factorize_values()
    assert [texts[index] for index in indexes] == list(column) == cells * 2


@pytest.mark.parametrize(
    "edge_case", ["", "1_0", "inf", "nan", "NA", "1e999", "99", "3,5", "-7", "١٢", " 4"]
)
def test_encode_column_matches_scalar_encoding(edge_case):
    reader = FieldEncoder(Field("x", "number", range=(0, 100), missing=("99",), optional=True))
    cells = [str(number / 4) for number in range(300)] + [edge_case]
    try:
        expected = reader.encode_answer(edge_case)
    except InputError:
        expected = REJECTED
    np.testing.assert_equal(encode_column(reader, cells), [*np.arange(300) / 4, expected])


@given(st.lists(st.one_of(st.floats(-10, 10), st.floats(allow_infinity=False))))
def test_float_formatting_is_accurate_to_15_decimals(values):
    parsed_values = list(map(float, format_decimals(np.array(values, float))))
    np.testing.assert_allclose(parsed_values, values, rtol=0, atol=2e-15)


def test_float_formatting_matches_repr_for_short_values():
    values = [0.0, 1.0, 0.93, -0.12, 0.0001, 0.5000005, 8.25, 12.5, 1e-9]
    assert format_decimals(np.array(values)) == list(map(repr, values))


def write_edge_case_csv(rows, path):
    """Write `rows` to `path` with edge cases added.

    These are invalid, malformed, blank and out-of-distribution rows, and IDs that need escaping.
    """
    rows = rows.astype(object).assign(id=[f"p{row}" for row in range(len(rows))])
    numeric_columns = [name for name in rows if isinstance(rows[name].iloc[0], int | float)]
    for row, cell in enumerate(["", "abc", 1e9, 0, 1, 250, "NA"] * 3):
        rows.iloc[150 + row, rows.columns.get_loc(numeric_columns[row // 7])] = cell
    rows.iloc[60:90, -1] = ["=1+1", "100%s é", "-5"] * 10
    lines = rows.to_csv(index=False).splitlines()
    lines[200] += ",one cell too many"
    path.write_text("\n".join(lines) + "\n", "utf-8")
    return path


def assert_batch_matches_row_output(capsys, monkeypatch, *arguments):
    monkeypatch.setattr(text, "_BLOCK_CHARACTERS", 500)
    monkeypatch.setattr("pocketcare.tabular.reader._PACKED_BLOCKS", 4)
    outputs = []
    for min_batch_size in (10**9, 20):
        monkeypatch.setattr(table_runner, "_MIN_BATCH_ROWS", min_batch_size)
        status = main([*map(str, arguments), "--keep", "id"])
        (out, err) = capsys.readouterr()
        outputs.append(
            (
                (status, FLOAT_PATTERN.sub("#", out), err),
                list(map(float, FLOAT_PATTERN.findall(out))),
            )
        )
    assert outputs[1][0] == outputs[0][0]
    assert outputs[1][1] == pytest.approx(outputs[0][1], abs=1e-5)
    assert out.count("\n") >= 250, err
    return out


@pytest.mark.parametrize("format_flags", [[], ["--csv"], ["--json"]])
@pytest.mark.parametrize("command", [["predict"], ["predict", "--interval"], ["explain"]])
def test_batch_output_matches_row_output(
    capsys, monkeypatch, tmp_path, rules_bundle_path, command, format_flags
):
    path = write_edge_case_csv(
        simulate_pressure_table(250).assign(bleeding=["no"] * 240 + ["yes"] * 10),
        tmp_path / "rows.csv",
    )
    out = assert_batch_matches_row_output(
        capsys, monkeypatch, *command, rules_bundle_path, path, *format_flags
    )
    if (command, format_flags) == (["predict"], ["--csv"]):
        rows = list(csv.DictReader(io.StringIO(out)))
        assert {row["level"] for row in rows} == {"danger", "high", "unsure", "low", "refused"}
        assert any(row["band"] for row in rows)


@pytest.mark.parametrize("format_flags", [[], ["--csv"], ["--json"]])
def test_batch_survival_output_matches_row_output(capsys, monkeypatch, tmp_path, format_flags):
    path = write_edge_case_csv(simulate_survival_patients(250), tmp_path / "rows.csv")
    assert_batch_matches_row_output(
        capsys, monkeypatch, "predict", FIXTURES / "survival.pcare", path, *format_flags
    )
