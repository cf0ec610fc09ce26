import sys
from datetime import date, datetime

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pyreadstat
import pytest

from pocketcare import InputError
from pocketcare.tabular import ColumnDeclaration, ReadOptions, TableReader, read_table


def read_labelled_column(tmp_path, codes, labels, declaration=None):
    path = tmp_path / "survey.sav"
    pyreadstat.write_sav(pd.DataFrame({"x": codes}), path, variable_value_labels={"x": labels})
    options = ReadOptions({"X": declaration} if declaration else {})
    return TableReader(path, ["x"], options=options).read_all_rows().columns["x"]


YES_NO = {1: "Yes", 2: "No", 8: "Refused"}
AGES = {0: "Under one year", 95: "95+", 98: "DK", 97: "Inconsistent"}


@pytest.mark.parametrize(
    ("codes", "labels", "declaration", "expected"),
    [
        ([1, 2, 8], YES_NO, None, ["Yes", "No", "Refused"]),
        ([1, 2, 8], YES_NO, ColumnDeclaration(False, ["yes"]), ["Yes", "No", "Refused"]),
        ([1, 2, 8], YES_NO, ColumnDeclaration(False, ["1"]), ["1", "2", "8"]),
        ([1, 2, 8], YES_NO, ColumnDeclaration(False, ["1"], ["refused"]), ["1", "2", "Refused"]),
        ([1, 2, 8], YES_NO, ColumnDeclaration(False, (), ["8"]), ["Yes", "No", "8"]),
        ([1, 2, 8], YES_NO, ColumnDeclaration(False, ["yes", "2"]), ["Yes", "2", "Refused"]),
        ([1, 2, 3], YES_NO, ColumnDeclaration(False), ["Yes", "No", "3"]),
        ([0, 30, 95], AGES, None, ["0", "30", "95"]),
        ([30, 97, 98], AGES, None, ["30", "Inconsistent", "DK"]),
        ([30, 97, 98], AGES, ColumnDeclaration(True, (), ["97"]), ["30", "97", "DK"]),
        ([30, 97, 98], AGES, ColumnDeclaration(True, (), []), ["30", "97", "98"]),
        ([1, 2], {1: "North", 2: "north"}, None, ["North (1)", "north (2)"]),
        ([1, 2], {1: "0", 2: "1"}, ColumnDeclaration(False, ["0", "1"]), ["0", "1"]),
        ([1, 2], {1: "0", 2: "1"}, ColumnDeclaration(False, ["1", "2"]), ["1", "2"]),
        (["m", "f"], {"m": "Male", "f": "Female"}, None, ["Male", "Female"]),
    ],
)
def test_labelled_column_is_read_as_declared(tmp_path, codes, labels, declaration, expected):
    assert read_labelled_column(tmp_path, codes, labels, declaration) == expected


def test_value_that_is_both_code_and_label_is_rejected(tmp_path):
    with pytest.raises(InputError, match="1 is a code and also the label of the code 2"):
        read_labelled_column(tmp_path, [1, 2], {1: "0", 2: "1"}, ColumnDeclaration(False, ["1"]))


@pytest.mark.parametrize("name", ["survey.sav", "SURVEY.ZSAV"])
def test_spss_missing_values_dates_and_labels_are_read(tmp_path, name):
    frame = pd.DataFrame(
        {
            "weight": [3.125, 997, -1, np.nan],
            "ward": ["Thiès", "XX", "", "b"],
            "born": [date(2024, 3, 1), None, date(1959, 12, 31), None],
            "seen": [datetime(2024, 3, 1, 9, 30)] * 4,
        }
    )
    pyreadstat.write_sav(
        frame,
        tmp_path / name,
        column_labels={"weight": "Birth  weight"},
        compress=name.endswith("ZSAV"),
        missing_ranges={"weight": [{"lo": 990, "hi": 999}, -1], "ward": ["XX"]},
        variable_format={"born": "EDATE10"},
    )
    reader = TableReader(tmp_path / name)
    assert reader.read_all_rows().columns == {
        "weight": ["3.1250", "", "", ""],
        "ward": ["Thiès", "", "", "b"],
        "born": ["2024-03-01", "", "1959-12-31", ""],
        "seen": ["2024-03-01 09:30:00"] * 4,
    }
    assert reader.metadata.column_labels == {"weight": "Birth weight"}


@pytest.mark.parametrize("version", [114, 118])
def test_stata_file_written_by_pandas_is_read(tmp_path, version):
    frame = pd.DataFrame(
        {
            "fever": np.float32([39.1, np.nan]),
            "sex": pd.Categorical(["male", "female"]),
            "born": pd.to_datetime(["2024-03-01", None]),
        }
    )
    path = tmp_path / "survey.dta"
    frame.to_stata(path, write_index=False, version=version, convert_dates={"born": "td"})
    assert read_table(path).columns == {
        "fever": ["39.1", ""],
        "sex": ["male", "female"],
        "born": ["2024-03-01", ""],
    }


def test_stata_extended_missing_values_and_custom_date_formats_are_read(tmp_path):
    path = tmp_path / "survey.dta"
    pyreadstat.write_dta(
        pd.DataFrame({"age": [30, "a", "z"], "born": [0.0, 366, 1]}),
        path,
        missing_user_values={"age": ["a", "z"]},
        variable_value_labels={"age": {"a": "Refused"}},
        variable_format={"born": "%tdDD/NN/CCYY"},
    )
    assert read_table(path).columns == {
        "age": ["30", "", ""],
        "born": ["1960-01-01", "1961-01-01", "1960-01-02"],
    }


@pytest.mark.parametrize("name", ["survey.sav", "survey.dta"])
@pytest.mark.parametrize("fraction", [0, 0.1, 0.9])
def test_truncated_file_is_rejected(tmp_path, name, fraction):
    path = tmp_path / name
    write_file = pyreadstat.write_sav if name.endswith("sav") else pyreadstat.write_dta
    write_file(pd.DataFrame({"age": np.arange(2000.0)}), path)
    content = path.read_bytes()
    path.write_bytes(content[: int(fraction * len(content))])
    with pytest.raises(InputError, match="not a readable"):
        read_table(path)


def test_absent_reader_is_named(tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "pyreadstat", None)
    with pytest.raises(InputError, match=r"pyreadstat.*export.*save it as CSV"):
        read_table(tmp_path / "survey.sav")


def test_parquet_binary_column_is_decoded_or_rejected(tmp_path):
    columns = {
        "town": pa.array(["Thiès".encode(), None], pa.binary()),
        "signs": pa.array([[b"fever"], [b"cough"]], pa.list_(pa.binary())),
        "photo": pa.array([b"\xff\xd8", b""], pa.binary()),
    }
    pq.write_table(pa.table(columns), path := tmp_path / "table.parquet")
    table = read_table(path, ["town", "signs/fever"])
    assert table.columns["town"] == ["Thiès", ""]
    assert table.columns["signs/fever"] == ["1", "0"]
    with pytest.raises(InputError, match="not UTF-8"):
        read_table(path, ["photo"])
