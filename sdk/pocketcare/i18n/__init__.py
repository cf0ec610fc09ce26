"""Message catalogs, and the formatter that localizes results."""

from typing import TYPE_CHECKING

from ..utils.lazy import export_lazily

if TYPE_CHECKING:
    from .english import ENGLISH
    from .phrases import (
        DEFAULT_LANGUAGE,
        PLACEHOLDER_PATTERN,
        Phrases,
        describe_field,
        to_sentence_case,
    )
else:
    __all__, __getattr__, __dir__ = export_lazily(
        __name__,
        {
            "english": ["ENGLISH"],
            "phrases": [
                "DEFAULT_LANGUAGE",
                "PLACEHOLDER_PATTERN",
                "Phrases",
                "describe_field",
                "to_sentence_case",
            ],
        },
    )
