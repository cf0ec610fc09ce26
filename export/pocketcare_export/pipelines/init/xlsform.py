"""Read features and translations from an XLSForm, the format of ODK and KoboToolbox."""

import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from pocketcare.inputs import normalize_text

from ...errors import SpecError

_NUMERIC_TYPES = {"integer": "integer", "int": "integer", "decimal": "number", "range": "number"}
_NUMBER_PATTERN = r"-?\d+(?:\.\d+)?"
_BOUND_PATTERN = rf"[\s(]*\.\s*([<>])(=?)\s*({_NUMBER_PATTERN})[\s)]*"
_SENTINEL_PATTERN = rf"""[\s(]*\.\s*=\s*['"]?({_NUMBER_PATTERN})['"]?[\s)]*"""


@dataclass(frozen=True)
class Question:
    """An XLSForm question.

    `table` holds its spec keys, and is empty if the type must be inferred from the data. `labels`
    and each value of `choices` are keyed by language. `headers` are its column names in an export
    that uses labels.
    """

    table: dict[str, Any]
    labels: dict[str, str]
    headers: tuple[str, ...]
    choices: dict[str, dict[str, str]] = field(default_factory=dict)


@dataclass(frozen=True)
class Questionnaire:
    """A form's questions by name. `skipped` maps each excluded question to the reason."""

    questions: dict[str, Question] = field(default_factory=dict)
    skipped: dict[str, str] = field(default_factory=dict)

    def add_question(self, question_name: str, question: Question) -> None:
        if self.questions.pop(question_name, None) or question_name in self.skipped:
            self.skipped[question_name] = "the form has two questions with this name"
        else:
            self.questions[question_name] = question


def read_xlsform(path: Path, outcome_column: str) -> Questionnaire:
    """Read the XLSForm at `path`, skipping questions that depend on `outcome_column`."""
    from pyxform.errors import PyXFormError
    from pyxform.xls2json import workbook_to_json
    from pyxform.xls2json_backends import get_xlsform

    try:
        workbook = get_xlsform(str(path))
        workbook.choices = _filter_used_choices(workbook.survey or (), workbook.choices or ())
        survey = workbook_to_json(workbook)
    except (PyXFormError, OSError) as error:
        raise SpecError(f"cannot read {path} as an XLSForm: {error}") from None
    questionnaire = Questionnaire()
    rows = list(_iter_questions(survey, questionnaire, frozenset()))
    post_outcome_names = _find_dependent_questions(rows, outcome_column)
    for row in rows:
        name = row["name"]
        question_type = row["type"]
        labels = _index_labels_by_language(row.get("label", ""))
        if name in post_outcome_names:
            questionnaire.skipped[name] = (
                f"the form asks or calculates it only once {outcome_column} is known"
            )
            continue
        headers = tuple(labels.values())
        choice_rows = row.get("choices") or survey.get("choices", {}).get(row.get("itemset"), [])
        choices: dict[str, dict[str, str]] = {}
        for choice in choice_rows:
            choices.setdefault(
                str(choice["name"]), _index_labels_by_language(choice.get("label", ""))
            )
        if question_type in _NUMERIC_TYPES:
            questionnaire.add_question(
                name, Question(_parse_numeric_question(row), labels, headers)
            )
        elif question_type in ("geopoint", "gps"):
            table = {"type": "place", "columns": [f"{name}_latitude", f"{name}_longitude"]}
            questionnaire.add_question(name, Question(table, labels, headers))
        elif question_type.startswith("select one") and choices:
            questionnaire.add_question(
                name, Question({"type": "category"}, labels, headers, choices)
            )
        elif question_type.startswith("select all") and choices:
            for code, texts in choices.items():
                questionnaire.add_question(
                    f"{name}/{code}", _make_checkbox_question(name, labels, texts)
                )
        elif question_type == "calculate" or question_type.startswith("select one"):
            questionnaire.add_question(name, Question({}, labels, headers))
        elif question_type.startswith("select all"):
            questionnaire.skipped[name] = "its choices are in another file"
        else:
            questionnaire.skipped[name] = f"it is of type {question_type}"
    return questionnaire


def _filter_used_choices(
    survey_rows: Iterable[dict[str, str]], choice_rows: Iterable[dict[str, str]]
) -> list[dict[str, str]]:
    """Return `choice_rows` with those of each list that `survey_rows` do not use left empty.

    pyxform validates every list, and numbers the rows in its messages.
    """

    def get_cell(row: dict[str, str], column_name: str) -> str:
        cells = (cell for key, cell in row.items() if "_".join(key.lower().split()) == column_name)
        return str(next(cells, "")).strip()

    used_names = {word for row in survey_rows for word in get_cell(row, "type").split()}
    return [
        row if not (name := get_cell(row, "list_name")) or name in used_names else {}
        for row in choice_rows
    ]


def _make_checkbox_question(
    question_name: str, question_labels: dict[str, str], choice_labels: dict[str, str]
) -> Question:
    pairs = {
        language: (question_labels.get(language, question_name), text)
        for language, text in choice_labels.items()
    }
    labels = {language: ": ".join(pair) for language, pair in pairs.items()}
    headers = tuple("/".join(pair) for pair in pairs.values())
    return Question({"type": "category", "values": ["0", "1"]}, labels, headers)


def _iter_questions(
    parent_node: dict[str, Any],
    questionnaire: Questionnaire,
    inherited_dependencies: frozenset[str],
) -> Iterator[dict[str, Any]]:
    """Yield each question under `parent_node`, with a "dependencies" key added.

    It holds `inherited_dependencies` and the names that the question or its enclosing groups
    reference.
    """
    for child in parent_node.get("children", ()):
        expressions = " ".join(
            str(child.get("bind", {}).get(key, "")) for key in ("relevant", "calculate")
        )
        dependencies = inherited_dependencies.union(re.findall(r"\$\{(.+?)\}", expressions))
        if child["type"] in ("repeat", "loop"):
            questionnaire.skipped[child["name"]] = "it repeats, and a model takes one row a person"
        elif child["type"] == "group":
            yield from (
                _iter_questions(child, questionnaire, dependencies)
                if child["name"] != "meta"
                else ()
            )
        else:
            yield child | {"dependencies": dependencies}


def _find_dependent_questions(question_rows: list[dict[str, Any]], outcome_column: str) -> set[str]:
    """Return the names in `question_rows` that depend transitively on `outcome_column`.

    A dependency is a reference in a question's relevance or calculation.
    """
    outcome_question_names = {
        row["name"]
        for row in question_rows
        if is_question_column(row["name"], normalize_text(outcome_column))
        or normalize_text(outcome_column)
        in map(normalize_text, _index_labels_by_language(row.get("label", "")).values())
    }
    visited_names = set(outcome_question_names)
    while (
        new_names := {row["name"] for row in question_rows if row["dependencies"] & visited_names}
        - visited_names
    ):
        visited_names |= new_names
    return visited_names - outcome_question_names


def is_question_column(question_name: str, column_name: str) -> bool:
    """Return whether the normalized `column_name` is `question_name`, with any group prefix.

    The prefix ends in a slash or a dot for KoboToolbox, and in a dash for ODK Central.
    """
    return bool(re.fullmatch(rf"(.*[/.-])?{re.escape(normalize_text(question_name))}", column_name))


def _index_labels_by_language(label: Any) -> dict[str, str]:
    """Key the translations in `label` by language code, such as fr for "French (fr)".

    The label of a single-language form gets the default code, en.
    """
    texts = label if isinstance(label, dict) else {"en": label}
    language_codes = {"default": "en", "English": "en", "French": "fr"}
    return {
        language_codes.get(name) or re.sub(r".*\((.+)\)\s*", r"\1", name): text
        for name, text in texts.items()
        if text and isinstance(text, str)
    }


def _parse_numeric_question(question_row: dict[str, Any]) -> dict[str, Any]:
    """Return the type, range and missing-value sentinels of the numeric `question_row`.

    Constraints such as `(. >= 0 and . < 150) or . = 999` are parsed; more complex ones are ignored.
    """
    feature_type = _NUMERIC_TYPES[question_row["type"]]
    table: dict[str, Any] = {"type": feature_type}
    if question_row["type"] == "range":
        parameters = {"start": 1, "end": 10} | question_row.get("parameters", {})
        return table | {"range": sorted(float(parameters[key]) for key in ("start", "end"))}
    disjuncts = str(question_row.get("bind", {}).get("constraint", "")).split(" or ")
    codes = [
        match[1] for disjunct in disjuncts if (match := re.fullmatch(_SENTINEL_PATTERN, disjunct))
    ]
    range_clauses = [
        disjunct for disjunct in disjuncts if not re.fullmatch(_SENTINEL_PATTERN, disjunct)
    ]
    matches = [
        re.fullmatch(_BOUND_PATTERN, clause) for clause in "".join(range_clauses[:1]).split(" and ")
    ]
    bounds = {}
    for comparison, inclusive, bound in (
        match.groups() for match in matches if match and all(matches)
    ):
        is_strict_integer = not inclusive and feature_type == "integer" and "." not in bound
        bounds[comparison] = float(bound) + is_strict_integer * (1 if comparison == ">" else -1)
    if len(range_clauses) > 1 or len(bounds) < 2 or bounds[">"] >= bounds["<"]:
        return table
    sentinels = [code for code in codes if not bounds[">"] <= float(code) <= bounds["<"]]
    # A zero outside the range, as in "0, or 20 to 45 weeks", can be a valid answer.
    if "0" in sentinels:
        return table
    return (
        table
        | {"range": [bounds[">"], bounds["<"]]}
        | ({"missing": sentinels} if sentinels else {})
    )
