"""Test that ambiguous quotes, decimals and choices parse correctly or fail by line number."""

import csv
import io
import random

import pytest

from pocketcare import InputError
from pocketcare.tabular.choices import MultipleChoiceParser
from pocketcare.tabular.reader import TableReader, read_table

SIGN_COLUMNS = ["signs/fever", "signs/cough"]


@pytest.fixture
def table_parser(tmp_path):
    """Return a function that parses text into valid rows and parse errors, both by line number."""

    def parse_table(text, requested_columns, name="table.csv"):
        (path := tmp_path / name).write_text(text, "utf-8")
        rows = {}
        parse_errors = {}
        for table in TableReader(path, requested_columns).iter_chunks():
            parse_errors |= table.parse_errors
            for line, *cells in zip(
                table.line_numbers, *map(table.columns.get, requested_columns), strict=True
            ):
                if line not in parse_errors:
                    rows[line] = cells
        return rows, parse_errors

    return parse_table


@pytest.mark.parametrize("separator", ",;\t|")
@pytest.mark.parametrize("column", [0, 1, 2])
@pytest.mark.parametrize(
    ("notes", "error_lines"),
    [
        ({200: '"feels dizzy'}, {200}),
        ({2: '"feels dizzy'}, {2}),
        ({601: '"feels dizzy'}, {601}),
        ({10: '"', 20: '"'}, {10, 20}),
        ({10: '"', 11: '"', 12: '"'}, {10, 11, 12}),
        ({10: '"feels dizzy', 11: "height 5'6\""}, {10}),
        ({10: '"feels dizzy', 30: '"quoted"'}, {10}),
        ({10: '"feels" dizzy', 30: '"quoted" '}, set()),
    ],
)
def test_reader_rejects_only_lines_with_unmatched_quote(
    table_parser, separator, column, notes, error_lines
):
    def format_row(note, *cells):
        return separator.join([*cells[:column], note, *cells[column:]])

    records = {line: [str(line), str(line % 90)] for line in range(2, 602)}
    lines = [format_row(notes.get(line, "ok"), *cells) for line, cells in records.items()]
    rows, parse_errors = table_parser(
        "\n".join([format_row("note", "id", "age"), *lines]), ["id", "age"]
    )
    assert rows == {line: cells for line, cells in records.items() if line not in error_lines}
    assert set(parse_errors) == error_lines
    assert all(
        f"stray quote in column {column + 1}" in parse_error
        for parse_error in parse_errors.values()
    )


@pytest.mark.parametrize("row", ['2,",",61', '2,",ok,"', '2,"dizzy,ok,"a, b"', '2,"dizzy,"ok",61'])
def test_reader_rejects_line_whose_quotes_merge_cells(table_parser, row):
    rows, parse_errors = table_parser(
        f"id,note,sign,age\n1,a,b,60\n{row}\n3,a,b,62\n", ["id", "age"]
    )
    assert (rows, list(parse_errors)) == ({2: ["1", "60"], 4: ["3", "62"]}, [3])


def test_reader_recovers_after_unclosed_quote_in_long_file(table_parser):
    text = 'id,note\n1,"dizzy\n' + "2,ok\n" * 40_000 + '3,"two\nlines"\n4,ok\n'
    rows, parse_errors = table_parser(text, ["id", "note"])
    assert (len(rows), list(parse_errors), rows[40_003]) == (40_002, [2], ["3", "two\nlines"])


def test_read_table_rejects_header_with_unclosed_quote(tmp_path):
    (path := tmp_path / "t.csv").write_text('name,"town\nAmina,Kisumu\nJoy,Thika\n')
    with pytest.raises(InputError, match="line 1 has a stray quote in column 2"):
        read_table(path)


@pytest.mark.parametrize("column", range(4))
def test_reader_round_trips_multiline_cells_from_csv_writer(table_parser, column):
    rng = random.Random(column)
    header = ["id", "name", "age"]
    phrases = [
        "fever, cough, rash",
        "BP 120/80",
        'says "better"',
        "",
        "a, b, c, d",
        "12 Hill Rd, Meru",
    ]
    header.insert(column, "note")
    records = [[str(n), rng.choice(["Joy", "Doe, J"]), str(n % 90)] for n in range(1000)]
    for cells in records:
        cells.insert(column, "Seen" + "\n".join(rng.choices(phrases, k=rng.randint(1, 2))))
    csv.writer(text := io.StringIO(), lineterminator="\n").writerows([header, *records])
    rows, parse_errors = table_parser(text.getvalue(), header)
    assert (parse_errors, list(rows.values())) == ({}, records)


def parse_weights(read, cells):
    rows, parse_errors = read("kg;n\n" + "".join(f"{cell};1\n" for cell in cells), ["kg"])
    return [cell for (cell,) in rows.values()], parse_errors


@pytest.mark.parametrize("typos", [{5: "3,2"}, {700: "2,95"}, {0: "3,2", 300: "980,5", 799: "4,1"}])
def test_reader_rejects_only_minority_decimal_commas(table_parser, typos):
    cells, parse_errors = parse_weights(
        table_parser, [typos.get(row, "3.250") for row in range(800)]
    )
    assert cells == ["3.250"] * (800 - len(typos))
    assert {line: parse_error.split(", ")[0] for line, parse_error in parse_errors.items()} == {
        row + 2: f"has kg {cell}" for row, cell in typos.items()
    }


@pytest.mark.parametrize("typo", ["3.2", "3,2", "3,250.5", "980.5"])
def test_reader_does_not_infer_separator_from_one_cell(table_parser, typo):
    assert parse_weights(table_parser, ["3,250"] * 799 + [typo]) == (["3,250"] * 799 + [typo], {})


@pytest.mark.parametrize(
    ("other_cells", "cell", "expected"),
    [
        (["3,25"] * 10, "3,251", "3.251"),
        (["3,25"] * 30 + ["3.2"], "3,251", "3.251"),
        (["980,5"] * 100 + ["37.5"], "1.250", "1250"),
        (["1,200,000"] * 2, "45,000", "45000"),
    ],
)
def test_reader_infers_separator_from_unambiguous_cells(table_parser, other_cells, cell, expected):
    assert parse_weights(table_parser, [cell] * 100 + other_cells) == (
        [expected] * 100 + other_cells,
        {},
    )


def test_reader_rejects_single_point_among_decimal_commas(table_parser):
    cells, parse_errors = parse_weights(table_parser, ["3,2"] * 99 + ["3.250"])
    assert (cells, list(parse_errors)) == (["3,2"] * 99, [101])


def test_reader_rejects_ambiguous_points_after_emitted_comma(table_parser):
    _, parse_errors = parse_weights(table_parser, ["980,5"] + ["7"] * 600 + ["1.250"] * 2)
    assert list(parse_errors) == [603, 604]


def test_reader_ignores_single_comma_in_another_column(table_parser):
    rows, parse_errors = table_parser("kg;t\n" + "3.250;37\n" * 99 + "3.250;37,5\n", ["kg"])
    assert (list(rows.values()), parse_errors) == ([["3.250"]] * 100, {})


def parse_signs(read, cells, requested_columns=SIGN_COLUMNS):
    return read(
        "age\tsigns\n" + "".join(f"60\t{cell}\n" for cell in cells), ["age", *requested_columns]
    )


@pytest.mark.parametrize(
    "cell",
    [
        *("fever cough", "fever,cough", "fever, cough", "cough;fever", "fever|cough"),
        *("Fever Cough", "fever rash cough", "fever, cough, sore_throat", "['fever', 'cough']"),
    ],
)
def test_multiple_choice_accepts_any_list_delimiter(table_parser, cell):
    expected = {2: ["60", "1", "1"], 3: ["60", "0", "0"], 4: ["60", "", ""], 5: ["60", "0", "1"]}
    assert parse_signs(table_parser, [cell, "rash", "", "cough"]) == (expected, {})


@pytest.mark.parametrize(
    "cell",
    ["High temperature Coughing", "No fever", "no fever, cough", "fever/cough", "TRUE", "☑", "حمى"],
)
def test_multiple_choice_rejects_display_labels(table_parser, cell):
    rows, parse_errors = parse_signs(table_parser, ["fever cough", cell])
    assert (list(rows), list(parse_errors)) == ([2], [3])
    assert f"has signs {cell!r}" in parse_errors[3]


@pytest.mark.parametrize(
    ("cells", "requested_columns", "error_lines"),
    [
        (["High fever Cough", "Cough"], ["signs/high_fever"], [2, 3]),
        (["fever cough", "cough"], ["signs/feaver"], [2, 3]),
        (["fever cough", "cough"], ["signs/feaver", "signs/cough"], [2]),
        (["1", "0", "x"], SIGN_COLUMNS, [2, 3, 4]),
        (["1 3", "1.2", "2.0"], ["signs/1", "signs/2"], [3]),
        (["cough", "cough other"], SIGN_COLUMNS, []),
        (["High fever, Cough"], ["signs/high_fever", "signs/cough"], []),
    ],
)
def test_multiple_choice_infers_zero_only_from_identifiers(
    table_parser, cells, requested_columns, error_lines
):
    assert list(parse_signs(table_parser, cells, requested_columns)[1]) == error_lines


@pytest.mark.parametrize(
    "text",
    [
        "SubmissionDate,signs,KEY\nx,,u\nx,fever,u\nx,cough,u\n",
        "SubmissionDate,signs,signs/fever,KEY\nx,,0,u\nx,fever,1,u\nx,cough,0,u\n",
        "SubmissionDate,v-signs,v-signs/fever,KEY\nx,,0,u\nx,fever,1,u\nx,cough,0,u\n",
        "id,v/signs,v/signs/fever\n1,,\n2,fever,1\n3,cough,0\n",
        "id,signs___fever\n1,\n2,1\n3,0\n",
    ],
)
def test_multiple_choice_parses_split_and_joined_columns_equally(table_parser, text):
    assert table_parser(text, ["signs/fever"]) == ({2: [""], 3: ["1"], 4: ["0"]}, {})


@pytest.mark.parametrize(
    "text",
    [
        "SubmissionDate,v-fever,v-history,v-history/fever,KEY\nx,yes,fever,1,u\n",
        "v/fever,v/history,v/history/fever\nyes,fever,1\n",
        "v/fever,v/history/fever\nyes,1\n",
    ],
)
def test_reader_distinguishes_question_from_same_named_choice(table_parser, text):
    assert table_parser(text, ["fever", "history/fever"]) == ({2: ["yes", "1"]}, {})


def test_read_table_does_not_map_absent_question_to_choice(tmp_path):
    (path := tmp_path / "t.csv").write_text("age,history,history/fever\n30,fever,1\n")
    assert "fever" not in read_table(path, ["age", "fever"]).columns


@pytest.mark.parametrize("group", ["", "visit-", "visit-place-"])
def test_reader_maps_odk_central_geopoint_columns(table_parser, group):
    geopoint_header = ",".join(
        f"{group}home-{part}" for part in ("Latitude", "Longitude", "Altitude")
    )
    text = f"SubmissionDate,{geopoint_header},KEY\nx,-1.2,36.7,1500,u\n"
    assert table_parser(text, ["home_latitude", "home_longitude"]) == ({2: ["-1.2", "36.7"]}, {})


def test_reader_returns_column_with_and_without_group_prefix(tmp_path):
    (path := tmp_path / "t.csv").write_text("visit/age,n\n61,1\n")
    (table,) = TableReader(path, ["age"], verbatim_columns=["visit/age"]).iter_chunks()
    assert table.columns == {"visit/age": ["61"], "n": ["1"], "age": ["61"]}


def test_reader_rejects_conflicting_duplicate_json_key(table_parser):
    text = '{"age": 61, "age": 61}\n{"age": 61, "age": 16}\n'
    assert table_parser(text, ["age"], "t.jsonl") == ({1: ["61"]}, {2: "has two values for 'age'"})


def test_multiple_choice_rejects_typo_of_observed_choice():
    answers = ["bleeding", "hypertension sign_1", "bleding", "sign_2", *["hypotension"] * 10]
    parser = MultipleChoiceParser(
        ["bleeding", "hypertension", "sign_1"], lambda: answers, is_survey=True
    )
    assert [parser.parse_answer(answer) is None for answer in answers[:5]] == [
        False,
        False,
        True,
        False,
        False,
    ]


@pytest.mark.parametrize("separator", ",;\t")
@pytest.mark.parametrize(
    ("short_lines", "explicit_blank_lines", "is_rejected"),
    [
        ({7}, set(), True),
        ({601}, {3, 4}, True),
        ({7, 300, 500}, set(range(10, 200)), True),
        ({7, 300, 500}, set(), False),
        (set(range(2, 18)), set(range(20, 60)), False),
        (set(range(2, 602)), set(), False),
    ],
)
def test_reader_pads_short_rows_only_if_file_omits_trailing_blanks(
    table_parser, separator, short_lines, explicit_blank_lines, is_rejected
):
    lines = [["age", "systolic", "diastolic", "glucose"]]
    for line in range(2, 602):
        lines.append(
            [
                "60",
                "150",
                "95",
                *([] if line in short_lines else ["" if line in explicit_blank_lines else "11"]),
            ]
        )
    rows, parse_errors = table_parser(
        "\n".join(map(separator.join, lines)), ["diastolic", "glucose"]
    )
    assert set(parse_errors) == (short_lines if is_rejected else set())
    assert all(
        "has 3 cells but the header has 4" in parse_error for parse_error in parse_errors.values()
    )
    assert [line for line, cells in rows.items() if cells == ["95", ""]] == sorted(
        explicit_blank_lines if is_rejected else explicit_blank_lines | short_lines
    )
