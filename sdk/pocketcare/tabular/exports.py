"""Recognize the exports of DHIS2, REDCap and Moodle, and convert them to ordinary tables."""

from __future__ import annotations

from collections.abc import Collection
from dataclasses import replace
from itertools import chain, islice

from . import dhis2, moodle, redcap
from .cells import normalize_header
from .csv_parser import Record
from .formats import RecordSource
from .join import VisitJoiner
from .options import FileMetadata, ReadOptions
from .raw_chunks import RawChunkReader
from .text import FilePath

_SAMPLE_ROWS = 200


def convert_export(
    path: FilePath,
    raw_reader: RawChunkReader,
    requested_names: Collection[str],
    options: ReadOptions,
    predictor_names: Collection[str],
) -> RecordSource | None:
    """Return the converted rows of `raw_reader`, or None if they need no conversion.

    `requested_names` are normalized, and `predictor_names` are those of them that decide a join.
    """
    header = raw_reader.header.cells
    metadata = raw_reader.header.source.metadata
    if options.is_log and (
        moodle_layout := moodle.find_layout(header, islice(raw_reader.iter_rows(), _SAMPLE_ROWS))
    ):
        log = moodle.MoodleLog(header, raw_reader.iter_rows, moodle_layout)
        return RecordSource(log.read_records, is_typed=True, metadata=log.metadata)
    # A spec that uses the long columns themselves reads the file as it is.
    uses_long_columns = {"dataelement", "value"}.intersection(
        map(normalize_header, requested_names)
    )
    if dhis2.SIGNATURE.issubset(map(normalize_header, header)) and not uses_long_columns:
        tick_boxes = [
            name for name, declaration in options.declarations.items() if declaration.is_tick_box
        ]
        header, rows, metadata = dhis2.pivot_events(
            path, header, raw_reader.iter_rows(), requested_names, tick_boxes
        )
        table = dhis2.group_stages(header, rows, metadata) if options.join_request else None
        if table is None:
            return _create_source(header, rows, metadata)
    elif options.join_request and (layout := redcap.find_layout(header)):
        table = redcap.group_visits(header, raw_reader.iter_rows(), layout)
        metadata = replace(
            metadata,
            system_columns=[header[index].strip() for index in table.system_indexes],
            person_column=header[layout.record].strip(),
        )
    else:
        return None
    assert options.join_request is not None
    joiner = VisitJoiner(path, table, options.join_request, predictor_names)
    metadata = replace(
        metadata,
        event_names=list(table.event_names.values()),
        join=joiner.join,
        excluded_columns=joiner.list_excluded_columns(),
    )
    return _create_source(header, joiner.join_rows(), metadata)


def is_convertible(header: list[str]) -> bool:
    """Return whether `header` is that of an export which `convert_export` may convert."""
    names = set(map(normalize_header, header))
    return names >= dhis2.SIGNATURE or names >= moodle.SIGNATURE or bool(redcap.find_layout(header))


def _create_source(header: list[str], rows: list[Record], metadata: FileMetadata) -> RecordSource:
    return RecordSource(lambda: chain([(0, header)], rows), is_typed=True, metadata=metadata)
