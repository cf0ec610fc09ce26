"""Read outcomes from a clinic's patient register."""

from collections import defaultdict
from collections.abc import Sequence

from pocketcare import Field, InputError
from pocketcare.inputs import NUMERIC_MISSING_TOKENS, match_keys, normalize_id, to_normalized_text
from pocketcare.storage import parse_outcome

from ...data.sources import Data, read_raw_table
from ...errors import DataError
from .outcome_linkage import REGISTER_SOURCE
from .records import OutcomeField
from .spool import Record


def read_register(
    register_source: Data,
    case_column: str,
    outcome_fields: Sequence[OutcomeField],
    encoding: str | None,
) -> dict[str, list[Record]] | None:
    """Map each case key in `case_column` of `register_source` to its rows with an outcome.

    Return None if `register_source` lacks a column for any of `outcome_fields`.
    """
    column_names = [field.name for field in outcome_fields]
    table = read_raw_table(
        register_source, [case_column], encoding=encoding, optional_names=column_names
    )
    if not column_names or len(match_keys(table.columns, column_names)[0]) < len(column_names):
        return None
    parsing_fields = [
        Field(**vars(field))._replace(range=(0, 1e15)) if index else Field(**vars(field))
        for index, field in enumerate(outcome_fields)
    ]
    rows_by_case = defaultdict(list)
    rows = zip(*(table.columns[name] for name in (case_column, *column_names)), strict=True)
    for row_index, (case_id, *cells) in enumerate(rows):
        if any(map(_is_missing_value, parsing_fields, cells, strict=True)):
            continue
        try:
            outcome = {
                field.name: parse_outcome(field, cell)
                for field, cell in zip(parsing_fields, cells, strict=True)
            }
        except InputError as error:
            hint = "Leave the cell blank if the outcome is not known"
            raise DataError(
                f"in the register, {table.format_location(row_index)}: {error}. {hint}"
            ) from None
        # A row without a case ID gets a unique key, so it is counted as unmatched.
        rows_by_case[normalize_id(case_id) or f"\0{row_index}"].append(
            {"device": REGISTER_SOURCE, "outcome": outcome}
        )
    return dict(rows_by_case)


def _is_missing_value(field: Field, cell: object) -> bool:
    return to_normalized_text(cell) in NUMERIC_MISSING_TOKENS.difference(
        map(to_normalized_text, field.values)
    )
