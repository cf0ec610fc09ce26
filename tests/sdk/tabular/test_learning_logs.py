import csv
import json
from hashlib import sha1

import pytest

from pocketcare import InputError
from pocketcare.tabular import ReadOptions, TableReader

ADL = "http://adlnet.gov/expapi/verbs/"
AMINA = {"mbox": "mailto:amina@example.org"}
ACCOUNT = {"account": {"homePage": "https://lms.example.org/", "name": "7"}}
TIME = "2024-03-01T09:00:00Z"


def read_events(path):
    reader = TableReader(path, options=ReadOptions(is_log=True))
    columns = reader.read_all_rows().columns
    names = [reader.metadata.log_columns[key] for key in ("learner", "kind", "time")]
    return list(zip(*map(columns.get, names), strict=True))


def make_statement(actor, verb=f"{ADL}completed", **properties):
    return {"actor": actor, "verb": {"id": verb}, "timestamp": TIME, **properties}


def format_json_lines(statements):
    return "".join(json.dumps(statement) + "\n" for statement in statements)


def format_pages(statements):
    pages = [
        {"statements": statements[:3], "more": "/2"},
        {"statements": statements[3:], "more": ""},
    ]
    return format_json_lines(pages)


@pytest.mark.parametrize(
    "format_statements",
    [
        format_json_lines,
        format_pages,
        json.dumps,
        lambda statements: json.dumps({"statements": statements}, indent=2),
        lambda statements: "".join(json.dumps(statement, indent=1) for statement in statements),
        lambda statements: json.dumps(statements) + " " * (2 << 20),
    ],
)
def test_statements_are_read_in_each_container(tmp_path, format_statements):
    statements = [
        make_statement({"name": "Amina", "mbox": "mailto:Amina@Example.org"}),
        make_statement({"mbox_sha1sum": sha1(AMINA["mbox"].encode()).hexdigest()}),
        make_statement(AMINA, f"{ADL}failed", id="AB-1"),
        make_statement(
            ACCOUNT, f"{ADL}voided", object={"objectType": "StatementRef", "id": "ab-1"}
        ),
        make_statement(ACCOUNT, "https://example.org/completed", stored="2024-03-05T00:00:00Z"),
        make_statement(AMINA, timestamp="2031-01-01T00:00:00Z", stored=TIME),
        {"actor": {"openid": "https://id.example.org/b"}, "verb": {"id": "x:y"}, "stored": TIME},
        make_statement({"objectType": "Group", "member": [AMINA, ACCOUNT]}),
        make_statement({"objectType": "Group", "mbox": "mailto:class@example.org"}),
    ]
    (path := tmp_path / "log.json").write_text(format_statements(statements))
    amina_event = ("amina@example.org", "completed", TIME)
    assert read_events(path) == [
        amina_event,
        amina_event,
        ("7 (https://lms.example.org)", "https://example.org/completed", TIME),
        amina_event,
        ("https://id.example.org/b", "x:y", TIME),
        amina_event,
        ("7 (https://lms.example.org)", "completed", TIME),
    ]


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (json.dumps({"statements": [make_statement(AMINA)], "more": "/2"}), '"more" link'),
        (json.dumps([make_statement(AMINA), make_statement({"name": "B"})]), "line 2 has an actor"),
        (json.dumps([make_statement(AMINA), 7]), "line 2 is not a JSON object"),
        (json.dumps([make_statement(AMINA)])[:-3], "not valid JSON"),
        (format_json_lines([make_statement(AMINA)]) + "{", "line 2 is not a JSON object"),
        (format_json_lines([{"learner": {"id": 1}, "time": TIME}]), "nested object"),
    ],
)
def test_incomplete_statements_are_rejected(tmp_path, content, cause):
    (path := tmp_path / "log.json").write_text(content)
    with pytest.raises(InputError, match=cause):
        read_events(path)


@pytest.mark.parametrize(
    ("header", "preposition"),
    [
        ("Time,User full name,Affected user,Event context,Component,Event name", "as"),
        ("Hora,Nombre completo,Usuario afectado,Contexto,Componente,Nombre evento", "como"),
    ],
)
def test_moodle_log_has_each_users_own_events(tmp_path, header, preposition):
    rows = [
        ("Ana Diallo", "-", "The user with id '5' viewed the course with id '2'.", "web"),
        ("Ana Diallo", "-", "The user with id '6' viewed the course with id '2'.", "ws"),
        ("Ana Diallo", "-", "A file was uploaded.", "web"),
        ("Bo Li", "-", "The user with id '3' viewed the course with id '2'.", "web"),
        ("Bo Li", "Ana Diallo", "The user with id '5' was graded by the user with id '3'.", "web"),
        ("Ana Diallo", "Bo Li", "The user with id '6' wrote to the user with id '3'.", "web"),
        (f"Bo Li {preposition} Ana Diallo", "-", "The user with id '5' viewed it.", "web"),
        ("-", "Ana Diallo", "The user with id '-1' updated the grade.", "web"),
        ("Bo Li", "-", "The user with id '3' deleted a backup.", "cli"),
        ("Bo Lee", "-", "The user with id '3' viewed the course with id '2'.", "web"),
    ]
    with open(path := tmp_path / "log.csv", "w", newline="") as file:
        writer = csv.writer(file)
        writer.writerow([*header.split(","), "Description", "Origin", "IP address"])
        for user, affected_user, description, origin in rows:
            cells = ["4/03/24, 09:15", user, affected_user, "Course", "System", "Viewed"]
            writer.writerow([*cells, description, origin, "192.0.2.1"])
    assert [learner for learner, _, _ in read_events(path)] == [
        *("Ana Diallo (5)", "Ana Diallo (6)", ""),
        *("Bo Li", "Bo Li", "Ana Diallo (6)", "Bo Li"),
    ]
