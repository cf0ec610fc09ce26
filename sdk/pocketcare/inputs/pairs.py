"""Split a reading such as "120/80" between the two fields that declare it as their `pair`."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from .fields import Field
from .keys import match_keys
from .parsing import NUMERIC_MISSING_TOKENS, normalize_value, to_normalized_text
from .quantities import NOT_A_PAIR, split_pair


def select_part(answer: object, field: Field) -> object:
    """Return the answer to `field` in `answer`, which is a cell of the column `field.pair`."""
    text = to_normalized_text(answer)
    if text in NUMERIC_MISSING_TOKENS or normalize_value(text) in map(
        normalize_value, field.missing
    ):
        return None
    parts = split_pair(answer)
    return parts[field.part == 2] if parts else f"{str(answer).strip()[:40]}{NOT_A_PAIR}"


def find_pair_keys(keys: Iterable[Any], pair_fields: Sequence[Field]) -> dict[str, Any]:
    """Map the name of each of `pair_fields` to the one of `keys` that is its pair, if there is one."""
    pair_keys, _ = match_keys(keys, {str(field.pair) for field in pair_fields})
    return {field.name: pair_keys[field.pair] for field in pair_fields if field.pair in pair_keys}


def split_pairs(
    row: Mapping[str, Any], pair_fields: Sequence[Field], has_columns: bool = False
) -> Mapping[str, Any]:
    """Return `row` with an answer to each of `pair_fields` in place of their pairs.

    With `has_columns`, `row` maps each key to a column of answers. If a field also has an answer
    that differs from its pair's, the result holds both, which its encoder rejects.
    """
    if not pair_fields or not (pair_keys := find_pair_keys(row.keys(), pair_fields)):
        return row
    own_keys, _ = match_keys(row.keys(), pair_keys)
    used_keys = {*pair_keys.values(), *own_keys.values()}
    result = {key: row[key] for key in list(row.keys()) if key not in used_keys}
    for field in (field for field in pair_fields if field.name in pair_keys):
        cells = row[pair_keys[field.name]] if has_columns else [row[pair_keys[field.name]]]
        answers = [select_part(cell, field) for cell in cells]
        if field.name in own_keys:
            own_cells = row[own_keys[field.name]]
            own_answers = own_cells if has_columns else [own_cells]
            answers = list(map(_merge_answers, answers, own_answers))
        result[field.name] = answers if has_columns else answers[0]
    return result


def _merge_answers(pair_answer: object, own_answer: object) -> object:
    if to_normalized_text(pair_answer) in NUMERIC_MISSING_TOKENS:
        return own_answer
    is_blank = to_normalized_text(own_answer) in NUMERIC_MISSING_TOKENS
    if is_blank or normalize_value(own_answer) == normalize_value(pair_answer):
        return pair_answer
    return f"{own_answer}, but {pair_answer} in the pair"
