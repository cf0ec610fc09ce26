"""Match a form's questions to the columns of its export, by name and code or by label."""

from collections.abc import Collection
from dataclasses import replace
from typing import Any

import numpy as np

from pocketcare import Field
from pocketcare.bundle import MAX_VALUES
from pocketcare.inputs import normalize_category, normalize_text
from pocketcare.tabular import FilePath, ReadOptions

from ...data.audit.factorized_column import FactorizedColumn
from ...data.sources import RawTable, read_raw_table
from ...errors import DataError
from .features import encode_factorized_column
from .markup import strip_markup
from .xlsform import Question, Questionnaire, is_question_column


def read_survey_export(
    questionnaire: Questionnaire,
    export_path: FilePath,
    outcome_column: str,
    encoding: str | None,
    options: ReadOptions,
) -> tuple[RawTable, Questionnaire]:
    """Return the table at `export_path`, and `questionnaire` keyed by its column names."""

    def read_question_columns(question_names: Collection[str]) -> RawTable:
        keys = [
            key
            for name in question_names
            for key in _get_question_columns(name, matched_questionnaire.questions[name])
        ]
        return read_raw_table(
            export_path, [outcome_column], True, encoding, keys, [outcome_column], options
        )

    matched_questionnaire = Questionnaire({}, dict(questionnaire.skipped))
    header = {normalize_text(name): name for name in read_question_columns([]).columns}
    for name, question in questionnaire.questions.items():
        label_columns = [
            header[key] for key in map(normalize_text, question.headers) if key in header
        ]
        if not any(is_question_column(name, key) for key in header):
            name, question = _rename_question_to_label(name, question, label_columns)
        if not is_question_column(name, normalize_text(outcome_column)):
            matched_questionnaire.add_question(name, question)
    try:
        table = read_question_columns(matched_questionnaire.questions)
    except DataError:
        # Retry each question separately, and skip only those that fail.
        for name in list(matched_questionnaire.questions):
            try:
                read_question_columns([name])
            except DataError:
                del matched_questionnaire.questions[name]
                matched_questionnaire.skipped[name] = (
                    "its column cannot be told from the others, or cannot be read"
                )
        table = read_question_columns(matched_questionnaire.questions)
    questions = dict(
        _rename_question_to_dotted_column(name, question, table.columns)
        for name, question in matched_questionnaire.questions.items()
    )
    if questions != matched_questionnaire.questions:
        matched_questionnaire = replace(matched_questionnaire, questions=questions)
        table = read_question_columns(questions)
    for name, question in list(matched_questionnaire.questions.items()):
        if not set(_get_question_columns(name, question)) <= table.columns.keys():
            del matched_questionnaire.questions[name]
            matched_questionnaire.skipped[name] = "the table has no column for it"
        elif question.choices:
            matched_questionnaire.questions[name] = _match_exported_choices(
                question, FactorizedColumn(name, table.columns[name])
            )
    return table, matched_questionnaire


def _get_question_columns(question_name: str, question: Question) -> list[str]:
    return list(question.table.get("columns", [question_name]))


def _rename_question_to_dotted_column(
    question_name: str, question: Question, header: Collection[str]
) -> tuple[str, Question]:
    """Name a question that `header` lacks after its column there, such as `vitals.pulse`.

    A build has no form to show that the dot ends a group's name, so the spec keeps the whole name.
    """
    if all(name in header for name in _get_question_columns(question_name, question)):
        return question_name, question
    base_name, separator, choice = question_name.partition("/")
    for name, suffix in ((question_name.replace("/", "."), ""), (base_name, separator + choice)):
        columns = [
            key for key in header if f".{normalize_text(key)}".endswith(f".{normalize_text(name)}")
        ]
        if len(columns) == 1:
            return _rename_question_to_label(question_name, question, [columns[0] + suffix])
    return question_name, question


def _rename_question_to_label(
    question_name: str, question: Question, label_columns: list[str]
) -> tuple[str, Question]:
    if not label_columns:
        return question_name, question
    if "columns" not in question.table:
        return label_columns[0], question
    columns = [f"{label_columns[0]}_{axis}" for axis in ("latitude", "longitude")]
    return question_name, replace(question, table=question.table | {"columns": columns})


def _match_exported_choices(question: Question, column: FactorizedColumn) -> Question:
    """Return `question` with its choices keyed as in `column`: by code or a language's label."""

    def encode_matching_cells(category_labels: Collection[str]) -> np.ndarray:
        codes = encode_factorized_column(
            column, Field("", "category", values=tuple(category_labels))
        )
        return codes[np.isfinite(codes)].astype(int)

    languages = dict.fromkeys(key for labels in question.choices.values() for key in labels)
    choice_variants = []
    for language in (None, *languages):
        choices: dict[str, tuple[str, dict[str, str]]] = {}
        for code, labels in question.choices.items():
            value = labels.get(language or "", code).strip()
            choices.setdefault(normalize_category(value), (value, labels))
        choice_variants.append(dict(choices.values()))
    best_choices = max(choice_variants, key=lambda choices: len(encode_matching_cells(choices)))
    if len(best_choices) <= MAX_VALUES:
        return replace(
            question, table=question.table | {"values": list(best_choices)}, choices=best_choices
        )
    # Above MAX_VALUES, infer the categories from the table, as when there is no form.
    return replace(question, choices=best_choices)


def get_declared_keys(question: Question) -> dict[str, Any]:
    """Return the spec keys of `question`, with its English label or else its first label."""
    label = question.labels.get("en") or next(iter(question.labels.values()), None)
    return question.table | ({"label": strip_markup(label)} if label else {})


def collect_translations(
    questionnaire: Questionnaire, feature_tables: dict[str, dict[str, Any]]
) -> dict[str, Any]:
    texts: dict[str, Any] = {}
    for name, table in feature_tables.items():
        if (question := questionnaire.questions.get(name)) is None:
            continue
        for language, label in question.labels.items():
            if language != "en":
                texts.setdefault(language, {}).setdefault("labels", {})[name] = strip_markup(label)
        for value in table.get("values", ()):
            for language, label in question.choices.get(value, {}).items():
                values = texts.setdefault(language, {}).setdefault("values", {})
                values.setdefault(name, {})[value] = strip_markup(label)
    return texts
