"""Read tabular files as text columns, for both the SDK and the export package."""

from typing import TYPE_CHECKING

from ..utils.lazy import export_lazily

if TYPE_CHECKING:
    from .cells import format_cells
    from .exports import is_convertible
    from .formats import RecordSource, escape_duckdb_path, propagate_interrupt
    from .join import format_join
    from .options import ColumnDeclaration, EventJoin, FileMetadata, JoinRequest, ReadOptions
    from .reader import TableReader, read_table
    from .table import TextTable
    from .text import MAX_LINE_CHARACTERS, FilePath, read_text
else:
    __all__, __getattr__, __dir__ = export_lazily(
        __name__,
        {
            "cells": ["format_cells"],
            "exports": ["is_convertible"],
            "join": ["format_join"],
            "options": [
                "ColumnDeclaration",
                "EventJoin",
                "FileMetadata",
                "JoinRequest",
                "ReadOptions",
            ],
            "formats": ["RecordSource", "escape_duckdb_path", "propagate_interrupt"],
            "reader": ["TableReader", "read_table"],
            "table": ["TextTable"],
            "text": ["FilePath", "MAX_LINE_CHARACTERS", "read_text"],
        },
    )
