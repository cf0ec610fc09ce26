"""Parse, validate and encode raw answers into numeric rows."""

from typing import TYPE_CHECKING

from ..utils.lazy import export_lazily

if TYPE_CHECKING:
    from .batches import EncodedBatch, encode_column
    from .calendars import CALENDARS, format_date, get_supported_range, get_today, to_epoch_day
    from .dates import DateError, parse_date
    from .derivation import Derivation, list_field_names
    from .expressions import (
        COMPARISONS,
        FALSE,
        MAX_STEPS,
        NUMBER,
        TRUE,
        TRUTH,
        UNKNOWN,
        Expression,
        PostfixTokens,
        count_operands,
    )
    from .fields import REJECTED, FieldEncoder, flatten_fields, map_columns_to_fields
    from .ids import normalize_id
    from .keys import find_duplicate_keys, match_keys
    from .pairs import split_pairs
    from .parsing import (
        MISSING_TOKENS,
        NO_ALIASES,
        NUMERIC_MISSING_TOKENS,
        YES_ALIASES,
        CategoryIndex,
        are_yes_no_aliases,
        escape_formula,
        format_number,
        normalize_category,
        normalize_grade,
        normalize_text,
        normalize_value,
        parse_number,
        to_normalized_text,
        unescape_formula,
    )
    from .quantities import parse_quantity, split_operator, split_pair, split_quantity
    from .rows import Row, RowEncoder
    from .typos import suggest_category
    from .ucum import normalize_unit
    from .units import convert_unit, is_known_unit
else:
    __all__, __getattr__, __dir__ = export_lazily(
        __name__,
        {
            "batches": ["EncodedBatch", "encode_column"],
            "calendars": [
                "CALENDARS",
                "format_date",
                "get_supported_range",
                "get_today",
                "to_epoch_day",
            ],
            "dates": ["DateError", "parse_date"],
            "derivation": ["Derivation", "list_field_names"],
            "expressions": [
                "COMPARISONS",
                "Expression",
                "FALSE",
                "MAX_STEPS",
                "NUMBER",
                "PostfixTokens",
                "TRUE",
                "TRUTH",
                "UNKNOWN",
                "count_operands",
            ],
            "fields": ["FieldEncoder", "REJECTED", "flatten_fields", "map_columns_to_fields"],
            "ids": ["normalize_id"],
            "keys": ["find_duplicate_keys", "match_keys"],
            "pairs": ["split_pairs"],
            "parsing": [
                "CategoryIndex",
                "MISSING_TOKENS",
                "NO_ALIASES",
                "NUMERIC_MISSING_TOKENS",
                "YES_ALIASES",
                "are_yes_no_aliases",
                "escape_formula",
                "format_number",
                "normalize_category",
                "normalize_grade",
                "normalize_text",
                "normalize_value",
                "parse_number",
                "to_normalized_text",
                "unescape_formula",
            ],
            "quantities": ["parse_quantity", "split_operator", "split_pair", "split_quantity"],
            "rows": ["Row", "RowEncoder"],
            "typos": ["suggest_category"],
            "ucum": ["normalize_unit"],
            "units": ["convert_unit", "is_known_unit"],
        },
    )
