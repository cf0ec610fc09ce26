"""Command-line interface of the `pocketcare` package."""

from typing import TYPE_CHECKING

from ..utils.lazy import export_lazily

if TYPE_CHECKING:
    from .commands import main, run_command
    from .table_runner import EXIT_BAD_INPUT, add_join_options
else:
    __all__, __getattr__, __dir__ = export_lazily(
        __name__,
        {
            "commands": ["main", "run_command"],
            "table_runner": ["EXIT_BAD_INPUT", "add_join_options"],
        },
    )
