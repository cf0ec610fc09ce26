"""Map requested columns to their names in ODK and KoboToolbox exports."""

from __future__ import annotations

import re
from collections.abc import Callable, Collection, Iterable
from functools import partial

from ..inputs.parsing import MISSING_TOKENS, normalize_text
from .choices import MultipleChoiceParser
from .table import TextTable
from .text import FilePath, make_read_error

_AXES = ("latitude", "longitude")
_CHECKBOX_LABELS = {"checked": "1", "unchecked": "0"}


def get_checkbox_alias(column_name: str) -> str | None:
    """Return "question/choice" for a normalized REDCap checkbox `column_name`, raw or as a label."""
    match = re.fullmatch(r"(.+?)(?:___(.+)| \(choice='?(.+?)'?\))", column_name)
    return match and f"{match[1]}/{match[2] or match[3]}"


class SurveyColumnMapper:
    """Derive requested and verbatim columns that `header` contains under other names.

    `age` may have a group prefix, as `visit/age` or `visit.age`. `home_latitude` is a component of
    the geopoint `home`, and `signs/fever` is one choice of the multiple-choice column `signs`.
    `iter_cells` yields the cells of a named column.
    """

    def __init__(
        self,
        path: FilePath,
        header: Collection[str],
        requested_columns: Collection[str],
        verbatim_columns: Collection[str],
        iter_cells: Callable[[str], Iterable[str]],
    ) -> None:
        self._path = path
        self._normalized_names = {name: normalize_text(name) for name in header}
        self._original_names = {key: name for name, key in self._normalized_names.items()}
        # Only ODK uses "-" as a group separator; elsewhere it is part of a name.
        self._is_odk = {"submissiondate", "key"} <= self._original_names.keys()
        # Elsewhere than in a survey, R's "blood.pressure" and "head.weight" are not in groups.
        self._has_dotted_groups = not self._original_names.keys().isdisjoint(
            ("_uuid", "_submission_time", "meta.instanceid")
        )
        self._requested_paths = {normalize_text(name) for name in requested_columns if "/" in name}
        self.sources: dict[str, str] = {}
        self.renamed_columns: set[str] = set()
        self._axis_indexes: dict[str, int] = {}
        self._choices: dict[str, dict[str, str]] = {}
        self._checkbox_questions: dict[str, str] = {}
        self._redcap_checkboxes = {
            get_checkbox_alias(key): name for key, name in self._original_names.items()
        }
        self._labelled_checkboxes: set[str] = set()
        for name in (*requested_columns, *verbatim_columns):
            self._resolve_column(name)
        self._choice_parsers = {
            source: MultipleChoiceParser(
                list(choices.values()),
                partial(iter_cells, source),
                self._is_odk or "/" in source or "_uuid" in self._original_names,
            )
            for source, choices in self._choices.items()
        }

    @property
    def required_columns(self) -> set[str]:
        """Return the source columns that `derive_columns` reads."""
        return {*self.sources.values(), *self._checkbox_questions.values()}

    def _resolve_column(self, column_name: str) -> None:
        key = normalize_text(column_name)
        geopoint, _, axis = key.rpartition("_")
        question, _, choice = key.rpartition("/")
        is_axis = bool(geopoint) and axis in _AXES
        if source_column := self._original_names.get(key):
            self._register_checkbox(source_column)
        elif source_column := self._find_column(
            key, *([f"_{key}", f"{geopoint}-{axis}"] if is_axis else [])
        ):
            self._register_checkbox(source_column)
            self.sources[column_name] = source_column
            self.renamed_columns.add(source_column)
        elif question and (source_column := self._find_column(f"{question}___{choice}")):
            # REDCap checkbox column.
            self.sources[column_name] = source_column
            self.renamed_columns.add(source_column)
        elif source_column := self._redcap_checkboxes.get(key):
            self.sources[column_name] = source_column
            self.renamed_columns.add(source_column)
            self._labelled_checkboxes.add(column_name)
        elif is_axis and (source_column := self._find_column(geopoint)):
            self.sources[column_name] = source_column
            self._axis_indexes[column_name] = _AXES.index(axis)
        elif question and choice and (source_column := self._find_column(question)):
            self.sources[column_name] = source_column
            self._choices.setdefault(source_column, {})[column_name] = (
                column_name.rpartition("/")[2].strip() or choice
            )

    def _register_checkbox(self, column_name: str) -> None:
        if question := self._find_parent_question(column_name):
            self._checkbox_questions[column_name] = question

    def _find_parent_question(self, column_name: str) -> str | None:
        """Return the multiple-choice column named before the last "/" of `column_name`, or None.

        Groups have no column, so a prefix that is a column must be a question.
        """
        key = self._normalized_names[column_name]
        separator = "." if self._has_dotted_groups and "/" not in key else "/"
        return self._original_names.get(key.rpartition(separator)[0])

    def _find_column(self, *aliases: str) -> str | None:
        for alias in aliases:
            matches = [name for name, key in self._normalized_names.items() if key == alias] or [
                name
                for name in self._normalized_names
                if self._is_group_prefixed_alias(alias, name)
            ]
            if len(matches) > 1:
                cause = f"{matches[0]!r} and {matches[1]!r} could both be {alias!r}"
                raise make_read_error(self._path, cause)
            if matches:
                return matches[0]
        return None

    def _is_group_prefixed_alias(self, alias: str, column_name: str) -> bool:
        key = self._normalized_names[column_name]
        if self._is_odk and key.endswith(f"-{alias}"):
            return "/" not in key.removesuffix(alias)
        if self._has_dotted_groups and "/" not in key and "." in key:
            dotted_alias = alias.replace("/", ".")
            is_choice = key.rpartition(".")[0] in self._original_names or (
                "/".join(key.split(".")[-2:]) in self._requested_paths
            )
            return f".{key}".endswith(f".{dotted_alias}") and ("/" in alias or not is_choice)
        if not key.endswith(f"/{alias}"):
            return False
        # The choice `history/fever` is not the question `fever`.
        return "/" in alias or not (
            self._find_parent_question(column_name)
            or "/".join(key.split("/")[-2:]) in self._requested_paths
        )

    def derive_columns(self, table: TextTable) -> None:
        """Add the derived columns to `table` in place."""
        columns = table.columns
        for checkbox, question in self._checkbox_questions.items():
            columns[checkbox] = list(map(_normalize_checkbox, columns[checkbox], columns[question]))
        for name, source_column in self.sources.items():
            cells = columns[source_column]
            if name in self._axis_indexes:
                cells = [_extract_coordinate(self._axis_indexes[name], cell) for cell in cells]
            elif name in self._labelled_checkboxes:
                cells = [_CHECKBOX_LABELS.get(cell.strip().lower(), cell) for cell in cells]
            columns[name] = list(cells)
        for source_column, choices in self._choices.items():
            answers = list(
                map(self._choice_parsers[source_column].parse_answer, columns[source_column])
            )
            for name, choice in choices.items():
                columns[name] = [answer[choice] if answer else "" for answer in answers]
            for line, cell, answer in zip(
                table.line_numbers, columns[source_column], answers, strict=True
            ):
                if answer is None:
                    table.parse_errors[line] = _format_choice_error(source_column, cell, choices)


def _format_choice_error(source_column: str, cell: str, choices_by_column: dict[str, str]) -> str:
    choice_names = ", ".join(list(choices_by_column.values())[:12])
    return (
        f"has {source_column} {cell[:60]!r}, which does not show whether it means {choice_names}; export "
        f"names in place of labels, or give each choice a column such as {next(iter(choices_by_column))!r}"
    )


def _extract_coordinate(axis_index: int, geopoint: str) -> str:
    components = geopoint.split()
    if normalize_text(geopoint) in MISSING_TOKENS:
        return ""
    return components[axis_index] if 2 <= len(components) <= 4 else f"geopoint {geopoint}"


def _normalize_checkbox(cell: str, answer: str) -> str:
    """Return "" for a 0 `cell` if `answer` is empty: ODK writes 0 for a skipped question."""
    return "" if cell == "0" and not answer.strip() else cell
