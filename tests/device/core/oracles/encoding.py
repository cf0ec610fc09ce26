"""Encode answers without a cache or a fast path. A blank is NaN, and an invalid answer infinity."""

import math


def encode_answer(field, answer):
    """Encode None, a bool, a number, or a text that is a category, empty or in Python's syntax."""
    text = "" if answer is None else str(answer).strip().lower()
    if text in ("", "nan", *field.missing):
        return math.nan
    if field.values:
        return field.values.index(text) if text in field.values else math.inf
    try:
        number = float(answer)
    except ValueError:
        return math.inf
    if number in map(float, field.missing):
        return math.nan
    if field.wraps and -180 <= number < 0:
        number += 360
    is_valid = (
        field.range[0] <= number <= field.range[1]
        and (field.type != "integer" or number.is_integer())
        and not (isinstance(answer, bool) and field.unit)
    )
    return number if is_valid else math.inf


def is_valid_row(fields, max_blanks, encoded_row):
    values = iter(encoded_row)
    blank_count = 0
    for field in fields:
        blank_flags = {math.isnan(next(values)) for _ in field.inputs}
        if len(blank_flags) > 1 or (True in blank_flags and not field.optional):
            return False
        blank_count += True in blank_flags and field.predictor
    return blank_count <= max_blanks and math.inf not in encoded_row


def impute_row(columns, encoded_row):
    return [
        column.fallback
        if math.isnan(value) and column.fallback is not None and not column.blank_learned
        else value
        for column, value in zip(columns, encoded_row, strict=True)
    ]
