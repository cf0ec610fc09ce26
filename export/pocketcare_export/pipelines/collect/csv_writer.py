"""Write collected records as CSV, escaped against spreadsheet formula injection."""

import csv
import re
from collections import Counter
from collections.abc import Callable, Collection, Iterable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from pathlib import Path

from pocketcare.inputs import escape_formula
from pocketcare.utils import write_atomically

from ...data.collected_columns import get_metadata_column_names
from .cases import resolve_assessments
from .outcome_linkage import OutcomeLinker
from .spool import ModelSchema, Record

EVENTS_FILE_NAME = "events.csv"
DEVICES_FILE_NAME = "devices.csv"
_ACTED_LABELS = {True: "yes", False: "no", None: ""}

RowWriter = Callable[[Iterable[object]], object]


@dataclass
class AssessmentCounts:
    """Row counts for one model's table. `status_counts` is keyed by `follow_up` status."""

    status_counts: Counter[str] = field(default_factory=Counter)
    rejected_count: int = 0
    # Number of cases with an outcome but no assessment.
    unmatched_count: int = 0
    assessment_counts: Counter[str] = field(default_factory=Counter)
    outcome_counts: Counter[str] = field(default_factory=Counter)


@contextmanager
def open_csv_writer(path: Path, header: Iterable[str]) -> Iterator[RowWriter]:
    with (
        write_atomically(path) as temp_path,
        temp_path.open("w", encoding="utf-8", newline="") as file,
    ):
        writer = csv.writer(file)
        writer.writerow(map(escape_formula, header))
        yield lambda row: writer.writerow(map(escape_formula, row))


def assign_file_names(model_names: Collection[str]) -> dict[str, str]:
    """Map each of `model_names`, which are untrusted, to a unique, sanitized CSV file name."""
    file_names = {}
    used_names = {EVENTS_FILE_NAME, DEVICES_FILE_NAME}
    for model_name in sorted(model_names):
        stem = re.sub(r"[^\w .-]|^[. ]", "_", model_name)[:60]
        while {f"{stem}.csv".casefold(), get_rejected_file_name(stem).casefold()} & used_names:
            stem += "_"
        file_names[model_name] = f"{stem}.csv"
        used_names |= {file_names[model_name].casefold(), get_rejected_file_name(stem).casefold()}
    return file_names


def get_rejected_file_name(stem: str) -> str:
    return f"{stem}.refused.csv"


def write_assessments(
    output_path: Path,
    cases: Iterable[tuple[str, list[Record]]],
    schema: ModelSchema,
    linker: OutcomeLinker,
    register_rows_by_case: dict[str, list[Record]],
) -> AssessmentCounts:
    """Write the assessments in `cases` to `output_path` and return their counts.

    Assessments with rejected answers go to a separate table, which is never used for training.
    """
    counts = AssessmentCounts()
    superseded_ids = linker.spool.superseded_ids
    features = schema.feature_names
    outcome_names = [outcome_field.name for outcome_field in linker.fields]
    case_column, *metadata_names = get_metadata_column_names([*features, *outcome_names])
    header = [case_column, *features, *outcome_names, *metadata_names]
    rejected_path = output_path.with_name(get_rejected_file_name(output_path.stem))
    write_rejected_row = None
    unmatched_keys = set(register_rows_by_case)
    with ExitStack() as stack:
        write_row = stack.enter_context(open_csv_writer(output_path, header))
        for case_key, entries in cases:
            visits = resolve_assessments(entries, superseded_ids)
            outcome_entries = [entry for entry in entries if entry["kind"] == "outcome"]
            counts.outcome_counts.update(entry["device"] for entry in outcome_entries)
            if visits:
                unmatched_keys.discard(case_key)
            elif outcome_entries:
                unmatched_keys.add(case_key)
            outcomes_by_visit = linker.link_outcomes(
                visits, outcome_entries, register_rows_by_case.get(case_key, [])
            )
            for visit in visits:
                status, outcome = outcomes_by_visit[visit["id"]]
                row = [
                    visits[0]["case"],
                    *map(_to_cell_value, map(schema.get_answers(visit).get, features)),
                    *map(outcome.get, outcome_names),
                    *_get_metadata_cells(visit),
                    status,
                ]
                counts.assessment_counts[visit["device"]] += 1
                if visit["level"] in ("refused", "danger") and visit["risk"] is None:
                    write_rejected_row = write_rejected_row or stack.enter_context(
                        open_csv_writer(rejected_path, header)
                    )
                    write_rejected_row(row)
                    counts.rejected_count += 1
                else:
                    write_row(row)
                    counts.status_counts[status] += 1
    if not counts.rejected_count:
        rejected_path.unlink(missing_ok=True)
    counts.unmatched_count = len(unmatched_keys)
    return counts


def _to_cell_value(answer: object) -> object:
    return str(answer) if isinstance(answer, list | dict) else answer


def _get_metadata_cells(visit: Record) -> list[object]:
    """Return the metadata of `visit` in the order of `data.collected_columns.METADATA_COLUMNS`."""
    return [
        visit["id"],
        visit["time"],
        visit["device"],
        visit["version"],
        visit["digest"],
        None if visit["risk"] is None else f"{visit['risk']:.6f}",
        visit["level"],
        _ACTED_LABELS[visit["acted"]],
    ]
