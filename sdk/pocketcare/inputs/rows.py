"""Validate one row of raw answers and encode it as a list of floats."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Mapping
from functools import cached_property
from math import inf, isnan, nan
from typing import TYPE_CHECKING, Any

from ..core.rows import RowKernel
from ..errors import (
    InputError,
    Problem,
    check_choice,
    make_input_error,
)
from .fields import (
    Answer,
    Field,
    FieldEncoder,
    flatten_fields,
    map_columns_to_fields,
)
from .keys import check_absent_keys, find_duplicate_keys, find_similar_keys, match_keys
from .parsing import normalize_text, to_normalized_text
from .problems import make_problem

if TYPE_CHECKING:
    from .derivation import Derivation
    from .protocols import RowWarningSource

Row = Mapping[str, Any]


def to_name_list(names: object) -> list[str]:
    """Convert `names` (a string, an iterable of strings, or None) to a list of strings."""
    if names is None:
        return []
    name_list: list[Any] = (
        list(names) if isinstance(names, Iterable) and not isinstance(names, str) else [names]
    )
    if not all(isinstance(name, str) for name in name_list):
        raise make_input_error("argument", f"expected a name or a list of names, not {names!r:.60}")
    return name_list


class RowEncoder(RowKernel):
    """Validate and encode rows of `fields`, allowing up to `max_blanks` missing predictors.

    A key also matches one of `danger_sign_inputs` by its prefix. The columns that `derivation`
    computes are never read from a row.
    """

    def __init__(
        self,
        fields: tuple[Field, ...],
        max_blanks: int,
        danger_sign_inputs: Collection[str] = (),
        derivation: Derivation | None = None,
    ) -> None:
        self.fields = fields
        self.inputs = flatten_fields(fields)
        self.field_indexes = map_columns_to_fields(fields)
        self.column_indexes = {field.name: column for column, field in enumerate(self.inputs)}
        self.derivation = derivation
        sources = derivation.sources if derivation else {}
        # The asked columns that a derived column depends on.
        self.source_columns = {column for columns in sources.values() for column in columns}
        self.asked_indexes = {
            name: column for name, column in self.column_indexes.items() if column not in sources
        }
        self._derived_keys = {normalize_text(self.inputs[column].name) for column in sources}
        self.field_encoders = [FieldEncoder(field) for field in self.inputs]
        self._pair_fields = [field for field in self.inputs if field.pair]
        self._danger_sign_inputs = danger_sign_inputs
        # The source of row-level warnings, which only computed feature rows have.
        self.warning_source: RowWarningSource | None = None
        latitude_columns = [self.column_indexes[f.columns[0]] for f in fields if f.axes]
        asked_columns = list(self.asked_indexes.values())
        super().__init__(
            self.inputs,
            self.field_encoders,
            latitude_columns,
            max_blanks,
            asked_columns,
            derivation,
        )

    def __reduce__(self) -> tuple[Any, ...]:
        arguments = self.fields, self.max_blanks, self._danger_sign_inputs, self.derivation
        return RowEncoder, arguments, {"warning_source": self.warning_source}

    def extend_for_rules(
        self,
        questions: tuple[Field, ...],
        danger_sign_inputs: Collection[str],
        derivation: Derivation | None,
    ) -> RowEncoder:
        """Return an encoder that also has `questions`, the fields that only rules read."""
        encoder = RowEncoder(
            self.fields + questions, self.max_blanks, danger_sign_inputs, derivation
        )
        encoder.warning_source = self.warning_source
        return encoder

    def encode_row(self, row: Row) -> tuple[list[float], list[float]]:
        """Return `row` encoded with fallbacks for its blanks, and with NaN for them.

        Raises a single InputError that lists every problem.
        """
        if (encoded_rows := self.try_encode_row(row)) is None:
            raise InputError(self.list_problems(row))
        return encoded_rows

    def list_problems(self, row: Row) -> list[Problem]:
        """Return the problems of `row`: with its keys, with each answer, then with its blanks."""
        answers, problems = self.select_answers(row)
        reported_fields = {problem.field for problem in problems}
        problems_by_column: dict[int, tuple[Problem, ...]] = {}
        values = []
        for column, answer in enumerate(answers):
            try:
                values.append(self.field_encoders[column].encode_answer(answer))
            except InputError as error:
                values.append(inf)
                problems_by_column[column] = error.problems
        row_problems = []
        if self.derivation:
            values = self.derivation.derive_row(values, True)
            row_problems += self.derivation.list_problems(values)
        for kind, index in self.list_blank_findings(values):
            if kind == "too_many_blanks":
                row_problems.append(
                    make_problem("too_many_blanks", None, count=index, limit=self.max_blanks)
                )
            elif kind == "half_location":
                location = self.fields[self.field_indexes[index]]
                first, second = location.axes
                row_problems.append(
                    make_problem("half_a_place", location.name, first=first, second=second)
                )
            else:
                for column in self.find_blank_sources([index], values):
                    if (field := self.inputs[column]).name not in reported_fields:
                        key = "required" if isnan(values[column]) else "derived_undefined"
                        params = {} if key == "required" else {"derived": self.inputs[index]}
                        problem = make_problem(key, field.name, field=field, **params)
                        problems_by_column[column] = (problem,)
        for column in sorted(problems_by_column):
            problems += problems_by_column[column]
        return problems + row_problems

    def encode_row_leniently(self, row: Row) -> list[float]:
        """Encode an incomplete or invalid `row`, with NaN for each unparsable answer."""
        _check_is_row(row)
        row = self.split_pairs(row)
        row_keys = self._list_asked_keys(row)
        keys, _ = match_keys(row_keys, self.asked_indexes)
        keys |= {
            name: key
            for key, name in find_similar_keys(
                row_keys, self.asked_indexes, keys, self._danger_sign_inputs
            ).items()
        }
        values = [
            encoder.encode_answer_leniently(row[keys[name]]) if name in keys else nan
            for name, encoder in zip(self.column_indexes, self.field_encoders, strict=True)
        ]
        return self.derivation.derive_row(values, False) if self.derivation else values

    def split_pairs(self, row: Row) -> Row:
        """Return `row` with each reading such as "120/80" split between its two fields."""
        if not self._pair_fields:
            return row
        from .pairs import split_pairs

        return split_pairs(row, self._pair_fields)

    def _list_asked_keys(self, row_or_columns: Mapping[str, Any]) -> Collection[Any]:
        """Return the keys of `row_or_columns`, except those that name a derived field."""
        keys = row_or_columns.keys()
        if not self._derived_keys:
            return keys
        return [key for key in keys if normalize_text(str(key)) not in self._derived_keys]

    def derive_columns(self, columns: Any) -> None:
        """Overwrite the derived entries of `columns`, an unimputed array [columns, rows]."""
        if self.derivation:
            columns[:] = self.derivation.derive_rows(columns.T, True).T

    def apply_changes(
        self, unimputed_row: list[float], changes: Mapping[int, float]
    ) -> tuple[list[float], list[float]] | None:
        """Set the columns of `unimputed_row` in `changes`, and recompute its derived values.

        Return the row with and without imputation, or None if a derived value makes it invalid.
        """
        row = unimputed_row.copy()
        for column, value in changes.items():
            row[column] = value
        if self.derivation:
            row = self.derivation.derive_row(row, True)
            if inf in row or self.list_blank_findings(row):
                return None
        imputed_row = row.copy()
        for column, fallback in self._fallback_values.items():
            if isnan(row[column]):
                imputed_row[column] = fallback
        return imputed_row, row

    @cached_property
    def _fallback_values(self) -> dict[int, float]:
        return {
            column: field.fallback
            for column, field in enumerate(self.inputs)
            if field.optional and field.fallback is not None and not field.blank_learned
        }

    def resolve_sources(self, columns: Iterable[int]) -> list[int]:
        """Return `columns` with each derived one replaced by the asked columns behind it."""
        return self.derivation.resolve_sources(columns) if self.derivation else list(columns)

    def find_blank_sources(self, columns: Iterable[int], unimputed_row: list[float]) -> list[int]:
        """Return the blank asked columns of `unimputed_row` that leave one of `columns` blank."""
        if self.derivation:
            return self.derivation.find_blank_sources(columns, unimputed_row)
        return [column for column in columns if isnan(unimputed_row[column])]

    def make_placeholder_row(self) -> list[float]:
        """Return a valid synthetic encoded row."""
        return list(map(_get_placeholder_value, self.inputs))

    def decode_row(self, encoded_row: Iterable[float]) -> dict[str, Answer]:
        """Convert `encoded_row` to a dict of raw answers, without the derived values."""
        return {
            field.name: field.decode_value(value)
            for field, value in zip(self.inputs, encoded_row, strict=True)
            if field.name in self.asked_indexes
        }

    def decode_derived_values(self, unimputed_row: list[float]) -> dict[str, Answer]:
        """Return the derived values of the valid `unimputed_row` by name; a blank is None."""
        return {
            self.inputs[column].name: self.inputs[column].decode_value(unimputed_row[column])
            for column in (self.derivation.sources if self.derivation else ())
        }

    def resolve_field_names(self, field_or_column_names: Collection[str]) -> frozenset[str]:
        """Resolve the case-insensitive `field_or_column_names` to field names."""
        aliases = self._field_aliases
        keys = [
            name if name in aliases else normalize_text(name)
            for name in to_name_list(field_or_column_names)
        ]
        for key in keys:
            check_choice("field", key, aliases)
        return frozenset(aliases[key] for key in keys)

    def list_columns(self, field_names: Collection[str]) -> list[str]:
        """Return the row keys that belong to the fields in `field_names`."""
        selected_fields = self.resolve_field_names(field_names)
        return [
            key for field in self.fields if field.name in selected_fields for key in field.columns
        ]

    @cached_property
    def _field_aliases(self) -> dict[str, str]:
        names = {key: field.name for field in self.fields for key in (field.name, *field.columns)}
        return {normalize_text(key): name for key, name in names.items()} | names

    def resolve_keys(
        self, row_or_columns: Mapping[str, Any]
    ) -> tuple[dict[str, Any], list[Problem]]:
        """Apply `match_keys` to `row_or_columns`, and report conflicting duplicate keys."""
        keys, problems = match_keys(
            self._list_asked_keys(row_or_columns), self.asked_indexes, self._danger_sign_inputs
        )
        for key, name in find_duplicate_keys(row_or_columns.keys(), keys).items():
            encoder = self.field_encoders[self.column_indexes[name]]
            if _canonicalize_answers(encoder, row_or_columns[key]) != _canonicalize_answers(
                encoder, row_or_columns[keys[name]]
            ):
                message = f"{keys[name]!r} and {key!r} both stand for {name}, and differ"
                problems.append(Problem(name, "duplicate_key", message))
        return keys, problems

    def has_duplicate_keys(self, keys: tuple[Any, ...]) -> bool:
        if self._pair_fields:
            from .pairs import find_pair_keys

            if find_pair_keys(keys, self._pair_fields):
                return True
        return bool(find_duplicate_keys(keys, {name: name for name in self.asked_indexes}))

    def select_answers(self, row: Row) -> tuple[list[Any], list[Problem]]:
        _check_is_row(row)
        row = self.split_pairs(row)
        keys, problems = self.resolve_keys(row)
        if len(keys) < len(self.asked_indexes) and len(keys) < len(row.keys()):
            reported_fields = {problem.field for problem in problems}
            optional_names = [
                name
                for name, column in self.asked_indexes.items()
                if self.inputs[column].optional and name not in reported_fields
            ]
            problems += check_absent_keys(self._list_asked_keys(row), keys, optional_names)
        # An absent tick box was not asked, so it is not the value that its blank stands for.
        problems += [
            make_problem("required", field.name, field=field)
            for field in self.inputs
            if field.blank is not None and field.name not in keys
        ]
        answers = [row[keys[name]] if name in keys else None for name in self.column_indexes]
        return answers, problems


def check_columns(
    fields: tuple[Field, ...],
    matched_columns: Collection[str],
    problems: list[Problem],
    blank_fields: Collection[str],
) -> list[Problem]:
    """Return the key-matching `problems` plus one for each column not in `matched_columns`.

    An absent optional column may be present under another name, so it is treated as blank only if
    `blank_fields` contains its field.
    """
    exempt_columns = {
        name for f in fields if f.optional and f.name in blank_fields for name in f.columns
    }
    problems = [p for p in problems if p.code != "misspelt_key" or p.field not in exempt_columns]
    handled_columns = {*matched_columns, *exempt_columns, *(problem.field for problem in problems)}
    for column in flatten_fields(fields):
        if column.name not in handled_columns and not column.derived:
            hint = "; if nobody was asked, name it in `blank`" if column.optional else ""
            code = "absent_column" if column.optional else "required"
            problems.append(Problem(column.name, code, f"there is no column {column.name!r}{hint}"))
    return problems


def _get_placeholder_value(field: Field) -> float:
    low, high = field.seen
    if field.values:
        return 0.0
    if field.type == "date":
        return high
    if field.predictor:
        return low
    midpoint = round((low + high) / 2 // field.resolution * field.resolution, 10)
    return max(midpoint, low)


def _check_is_row(row: object) -> None:
    if not hasattr(row, "keys"):
        raise make_input_error("not_a_row", f"a row is a dict of answers, not {type(row).__name__}")


def _canonicalize_answers(encoder: FieldEncoder, answers: Any) -> list[str]:
    """Return a canonical string for each of `answers`, which is one raw answer or a column."""

    def canonicalize_answer(answer: object) -> str:
        try:
            return str(encoder.encode_answer(answer))
        except InputError:
            return to_normalized_text(answer)

    is_column = isinstance(answers, Iterable) and not isinstance(answers, str)
    return list(map(canonicalize_answer, answers if is_column else [answers]))
