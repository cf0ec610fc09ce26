"""Evaluate an outcome's `when` on its column."""

import re
from typing import Any

import numpy as np

from pocketcare import Field
from pocketcare.core import is_bound
from pocketcare.inputs import TRUE, UNKNOWN, CategoryIndex, Expression, FieldEncoder, encode_column

from ..errors import DataError
from ..spec.expressions import parse_expression
from ..spec.outcome import Outcome
from .audit.sentinels import format_toml_list
from .labels import get_distinct_labels
from .outcome_declaration import check_declared_values

_MAX_LISTED_BOUNDS = 10


def evaluate_outcome_condition(outcome: Outcome, column_values: Any) -> np.ndarray:
    """Evaluate `outcome.when` on `column_values`, returning 1 where it is true and 0 where false.

    A missing value is NaN, and an unparsable one is `REJECTED`. Raise `DataError` if a bound, such
    as "<50", does not decide the condition.
    """
    sentinels = tuple(outcome.missing or ())
    category_labels = (
        ()
        if outcome.is_numeric
        else tuple(outcome.values or get_distinct_labels(column_values, sentinels))
    )
    field = Field(
        str(outcome.column),
        "category" if category_labels else "number",
        values=category_labels,
        missing=sentinels,
    )
    field = field._replace(range=outcome.range or field.range)
    condition = Expression(parse_expression(str(outcome.when), [field], "outcome.when"), [field])
    if category_labels:
        # A value that the condition does not reference would be assigned a class by default.
        quoted_categories = CategoryIndex(re.findall(r"""['"]([^'"]*)['"]""", str(outcome.when)))
        referenced_values = [
            value for value in category_labels if quoted_categories.find_code(value) is not None
        ]
        check_declared_values(
            outcome.model_copy(update={"bad": referenced_values}), category_labels
        )
    encoded_values = encode_column(FieldEncoder(field), column_values)
    truth_values = condition.evaluate_batch(encoded_values[:, None])
    is_unknown = truth_values == UNKNOWN
    if undecided_rows := [
        index for index in np.flatnonzero(is_unknown) if is_bound(encoded_values[index])
    ]:
        cells = np.asarray(column_values, object)[undecided_rows]
        bounds = list(dict.fromkeys(str(cell).strip() for cell in cells))[:_MAX_LISTED_BOUNDS]
        raise DataError(
            f"{len(undecided_rows)} results of {field.name} are censored at a limit that does not "
            f"decide {outcome.when}. Move the cut-off beyond the limit, or leave their rows out, "
            f"which can bias the risk, with missing = {format_toml_list([*sentinels, *bounds])} "
            "under [outcome]."
        )
    return np.where(
        np.isfinite(encoded_values),
        np.where(is_unknown, np.nan, truth_values == TRUE),
        encoded_values,
    )
