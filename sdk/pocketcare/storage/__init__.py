"""Persistent on-device storage."""

from typing import TYPE_CHECKING

from ..utils.lazy import export_lazily

if TYPE_CHECKING:
    from .cases import is_follow_up_exceeded
    from .exports import (
        ERASED_KEY,
        EVENT_COLUMNS,
        EXPORT_FORMAT,
        LegacyIdGenerator,
        compute_fingerprint,
    )
    from .journal import parse_outcome
else:
    __all__, __getattr__, __dir__ = export_lazily(
        __name__,
        {
            "cases": ["is_follow_up_exceeded"],
            "exports": [
                "ERASED_KEY",
                "EVENT_COLUMNS",
                "EXPORT_FORMAT",
                "LegacyIdGenerator",
                "compute_fingerprint",
            ],
            "journal": ["parse_outcome"],
        },
    )
