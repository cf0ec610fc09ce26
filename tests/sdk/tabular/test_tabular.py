import csv
import gzip
import random
import zipfile

import pytest
from openpyxl import Workbook

from pocketcare import InputError
from pocketcare.tabular.reader import read_table
from pocketcare_export.bundling.packing import create_zip

VALID_CSV = "name,dose,town\nZoé,1.5,Thiès\nAmadou,2.25,Kédougou\n"
EXPECTED_COLUMNS = {
    "name": ["Zoé", "Amadou"],
    "dose": ["1.5", "2.25"],
    "town": ["Thiès", "Kédougou"],
}


def write_and_read_table(tmp_path, content, requested_columns=(), name="table.csv"):
    path = tmp_path / name
    path.write_bytes(content if isinstance(content, bytes) else content.encode())
    return read_table(path, requested_columns)


@pytest.mark.parametrize("requested_columns", [(), ("Dose",)])
@pytest.mark.parametrize(
    "content",
    [
        VALID_CSV,
        VALID_CSV.replace(",", ";"),
        VALID_CSV.replace(",", "\t").encode("utf-16"),
        VALID_CSV.replace(",", "|"),
        VALID_CSV.replace(",", ", "),
        VALID_CSV.replace("\n", "\r\n").encode("utf-8-sig"),
        VALID_CSV.replace("\n", "\r"),
        VALID_CSV.replace("\n", "\n,,\n\n"),
        VALID_CSV.replace("\n", ",,\n"),
        VALID_CSV.replace("\n", ",\n").replace("town,", "town"),
        VALID_CSV.replace("town", "town,"),
        "sep=;\n" + VALID_CSV.replace(",", ";"),
        "Clinic list, March\n\n" + VALID_CSV,
        "Clinic list,,\n,,\n" + VALID_CSV,
        "name,dose,town\nZoé,1.5,Thiès\nname,dose,town\nAmadou,2.25,Kédougou",
    ],
)
def test_read_table_accepts_common_csv_dialects(tmp_path, content, requested_columns):
    assert write_and_read_table(tmp_path, content, requested_columns).columns == EXPECTED_COLUMNS


def test_read_table_decompresses_gzip(tmp_path):
    assert (
        write_and_read_table(tmp_path, gzip.compress(VALID_CSV.encode()), name="t.csv.gz").columns
        == EXPECTED_COLUMNS
    )


def write_workbook(path, **sheets):
    workbook = Workbook()
    workbook.remove(workbook.active)
    for name, text in sheets.items():
        sheet = workbook.create_sheet(name)
        for line in text.splitlines():
            sheet.append(line.split(","))
    workbook.save(path)
    return path


@pytest.mark.parametrize("requested_columns", [("dose",), ("name", "dose")])
def test_read_table_finds_requested_columns_on_any_sheet(tmp_path, requested_columns):
    path = write_workbook(
        tmp_path / "t.xlsx", Codebook="column,meaning\ndose,In mg", Data=VALID_CSV
    )
    assert read_table(path, requested_columns).columns == EXPECTED_COLUMNS


def test_read_table_rejects_ambiguous_sheets(tmp_path):
    with pytest.raises(InputError, match="'March' and 'April'"):
        read_table(
            write_workbook(tmp_path / "t.xlsx", March=VALID_CSV, April=VALID_CSV), ("name", "dose")
        )


def test_read_table_ignores_incorrect_sheet_dimension(tmp_path):
    with zipfile.ZipFile(write_workbook(tmp_path / "t.xlsx", Data=VALID_CSV)) as archive:
        members = {
            name: archive.read(name).replace(b"A1:C3", b"A1:C2") for name in archive.namelist()
        }
    assert (
        write_and_read_table(tmp_path, create_zip(members), name="cut.xlsx").columns
        == EXPECTED_COLUMNS
    )


def test_read_table_rejects_corrupt_workbook(tmp_path):
    with zipfile.ZipFile(write_workbook(tmp_path / "t.xlsx", Data=VALID_CSV)) as archive:
        members = {name: archive.read(name) for name in archive.namelist()}
    members["xl/workbook.xml"] = members["xl/workbook.xml"].replace(b"activeTab", b"activTab")
    with pytest.raises(InputError, match="not an Excel workbook"):
        write_and_read_table(tmp_path, create_zip(members), name="damaged.xlsx")


def test_read_table_rejects_json_array(tmp_path):
    with pytest.raises(InputError, match="an object on each line"):
        write_and_read_table(tmp_path, '[\n{"a": 1, "b": 2},\n{"a": 3,\n"b": 4}]', name="t.json")


@pytest.mark.parametrize("line_terminator", ["\n", "\r\n", "\r"])
def test_read_table_round_trips_large_csv_writer_output(tmp_path, line_terminator):
    rng = random.Random(0)
    rows = [[str(n), rng.choice(["x", "a,b", 'say "é"', "two\nlines", ""])] for n in range(30_000)]
    with (path := tmp_path / "long.csv").open("w", encoding="utf-8", newline="") as file:
        csv.writer(file, lineterminator=line_terminator, quoting=csv.QUOTE_ALL).writerows(
            [["n", "text"], *rows]
        )
    table = read_table(path)
    assert [list(row) for row in zip(*table.columns.values(), strict=True)] == rows
    assert table.line_numbers[-1] == 30_001 + sum("\n" in text for _, text in rows[:-1])


def test_line_numbers_include_titles_blank_lines_and_quoted_newlines(tmp_path):
    assert write_and_read_table(tmp_path, 'Title\n\na,b\n1,"x\ny"\n\n2,z\n').line_numbers == [4, 7]


@pytest.mark.parametrize(
    ("cells", "expected"),
    [
        (["1,250", "37,5"], "1.250"),
        (["1,250", "37.5"], "1250"),
        (["1,250", "1,000,000"], "1250"),
        (["1.250", "37,5"], "1250"),
        (["1,250", "980"], "1,250"),
    ],
)
def test_read_table_infers_decimal_separator_per_column(tmp_path, cells, expected):
    assert (
        write_and_read_table(tmp_path, "a;b\n" + "".join(f"{cell};x\n" for cell in cells)).columns[
            "a"
        ][0]
        == expected
    )


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("", "no rows"),
        ("a,b\n", "no rows"),
        ("a,a\n1,2\n", "line 2 differs in columns 1 and 2, which are both named 'a'"),
        ("a,b\n1,2\n1,2\n3,37,5\n", "line 4 has 3 cells"),
        ("a;b\n1.250;37,5\n980;36,6\n", "line 2 has a 1.250"),
        (bytes(range(256)) * 8, "not text"),
    ],
)
def test_read_table_reports_cause_of_parse_error(tmp_path, content, message):
    with pytest.raises(InputError, match=message):
        write_and_read_table(tmp_path, content, ("a", "b"))


def test_read_table_infers_decimal_separator_from_late_row(tmp_path):
    assert (
        write_and_read_table(tmp_path, "a;b\n1.250;x\n" + "7;x\n" * 60_000 + "37,5;x\n").columns[
            "a"
        ][0]
        == "1250"
    )


@pytest.mark.parametrize(
    "content",
    [
        ""
        "visit/age,visit/home,visit/_home_latitude,visit/_home_longitude,signs/fever\n61,-1.2 "
        "36.7 0 5,-1.2,36.7,1",
        "visit/age,home,visit/signs\n61,-1.2 36.7 0 5,cough fever",
        "SubmissionDate,v-age,v-home-Latitude,v-home-Longitude,v-signs,KEY\nx,61,-1.2,36.7,fever,k",
    ],
)
def test_read_table_parses_odk_and_kobo_exports(tmp_path, content):
    expected = {
        "age": ["61"],
        "home_latitude": ["-1.2"],
        "home_longitude": ["36.7"],
        "signs/fever": ["1"],
    }
    assert expected.items() <= write_and_read_table(tmp_path, content, expected).columns.items()


def test_read_table_detects_group_prefixed_header_among_text_rows(tmp_path):
    content = "Export of March\n" + "visit/signs/fever,visit/signs/cough\n" + "True,False,,\n" * 3
    assert (
        write_and_read_table(tmp_path, content, ["signs/fever"]).columns["signs/fever"]
        == ["True"] * 3
    )


def test_read_table_does_not_resolve_ambiguous_group_prefix(tmp_path):
    assert "age" not in write_and_read_table(tmp_path, "mother-age,b\n30,1", ["age"]).columns
    with pytest.raises(InputError, match="could both be 'age'"):
        write_and_read_table(tmp_path, "mother/age,child/age\n30,1", ["age"])


@pytest.mark.parametrize(
    ("row_count", "interval"), [(3, 1), (300, 1), (300, 100), (30_000, 30_000)]
)
@pytest.mark.parametrize(
    ("word", "encoding"),
    [
        *((word, "cp1252") for word in ("fièvre élevée", "São Tomé", "Thiès", "Niño", "38 °C")),
        *((word, "utf-8") for word in ("Güsâ-Beçbäsö", "Москва", "北京", "አዲስ አበባ", "yes ✅")),
        ("Thiès", "utf-16"),
        ("Thiès", "utf-8-sig"),
    ],
)
def test_read_table_detects_encoding_from_sparse_non_ascii_text(
    tmp_path, word, encoding, row_count, interval
):
    towns = [
        word if row_index % interval == interval - 1 else "Kisumu" for row_index in range(row_count)
    ]
    text = "age,town\n" + "".join(
        f"{row_index % 70},{town}\n" for row_index, town in enumerate(towns)
    )
    (tmp_path / "towns.csv").write_text(text, encoding)
    assert read_table(tmp_path / "towns.csv").columns["town"] == towns


def test_read_table_decodes_or_rejects_late_non_ascii_text(tmp_path):
    text = "age,town\n" + f"1,{'Kisumu' * 50}\n" * 8000 + "2,Thiès\n"
    (tmp_path / "towns.csv").write_text(text, "utf-8")
    assert read_table(tmp_path / "towns.csv").columns["town"][-1] == "Thiès"
    (tmp_path / "towns.csv").write_text(text, "cp1252")
    with pytest.raises(InputError, match="save it as UTF-8"):
        read_table(tmp_path / "towns.csv")


@pytest.mark.parametrize("requested_columns", [(), ["age"], ["age", "Complete? (3)"]])
def test_read_table_numbers_duplicate_column_names(tmp_path, requested_columns):
    table = write_and_read_table(
        tmp_path, "Complete?,age,Complete?,Complete? (2)\nyes,61,no,x\n", requested_columns
    )
    assert list(table.columns.items()) == [
        ("Complete? (1)", ["yes"]),
        ("age", ["61"]),
        ("Complete? (3)", ["no"]),
        ("Complete? (2)", ["x"]),
    ]


@pytest.mark.parametrize("name", ["age", "Age", "visit/age"])
def test_read_table_rejects_conflicting_duplicate_of_requested_column(tmp_path, name):
    consistent_csv = f"{name},sex,{name}\n61,f,61.0\n,m,\n"
    assert (
        list(write_and_read_table(tmp_path, consistent_csv, ["age"]).columns.values()).count(
            ["61", ""]
        )
        == 1
    )
    with pytest.raises(InputError, match="line 4 differs in columns 1 and 3"):
        write_and_read_table(tmp_path, consistent_csv + "30,f,\n", ["age"])


@pytest.mark.parametrize(
    ("town", "encoding"), [("Łódź", "cp1250"), ("東京", "shift_jis"), ("Şile", "cp1254")]
)
def test_read_table_uses_explicit_encoding(tmp_path, town, encoding):
    (path := tmp_path / "towns.csv").write_text(f"age,town\n61,{town}\n", encoding)
    assert read_table(path, encoding=encoding).columns["town"] == [town]
    with pytest.raises(InputError, match="not all of it is utf-8 text"):
        read_table(path, encoding="utf-8")


@pytest.mark.parametrize("encoding", ["klingon", "", "hex", "utf\0"])
def test_read_table_rejects_unknown_encoding(tmp_path, encoding):
    (path := tmp_path / "t.csv").write_text(VALID_CSV, "utf-8")
    with pytest.raises(InputError, match="unknown encoding"):
        read_table(path, encoding=encoding)
