"""Convert results to JSON-compatible data, and sanitize untrusted text."""

from __future__ import annotations

from typing import Any

from ..errors import InputError

# Unicode line and paragraph separators, and the two bidirectional override characters.
_UNICODE_LAYOUT_CONTROLS = "\u2028\u2029\u202d\u202e"


def to_json_value(value: Any) -> Any:
    """Convert `value` recursively to JSON-compatible data, with attributes as keys."""
    if isinstance(value, str | float | int) or value is None:
        return value
    if isinstance(value, dict):
        return {key: to_json_value(item) for key, item in value.items()}
    if isinstance(value, InputError):
        return {"problems": to_json_value(value.problems), "dangers": list(value.dangers)}
    if hasattr(value, "_asdict"):
        return to_json_value(value._asdict())
    if isinstance(value, list | tuple):
        return [to_json_value(item) for item in value]
    return to_json_value(vars(value)) if hasattr(value, "__dict__") else str(value)


def sanitize_text(text: str, allowed_characters: str = "") -> str:
    """Replace each control character in `text` with a space, except `allowed_characters`."""
    if text.isprintable():
        return text
    return "".join(
        " " if _is_control_character(c) and c not in allowed_characters else c for c in text
    )


def _is_control_character(character: str) -> bool:
    return character < " " or "\x7f" <= character <= "\x9f" or character in _UNICODE_LAYOUT_CONTROLS
