"""General-purpose helpers that import no other part of the SDK but its errors."""

from typing import TYPE_CHECKING

from .lazy import export_lazily

if TYPE_CHECKING:
    from .atomic import create_directory, write_atomically
    from .serialization import sanitize_text
else:
    __all__, __getattr__, __dir__ = export_lazily(
        __name__,
        {
            "atomic": ["create_directory", "write_atomically"],
            "serialization": ["sanitize_text"],
        },
    )
