"""Implement `collect`: merge a directory of device exports into flat CSV tables."""

from collections import Counter
from collections.abc import Sequence
from contextlib import closing
from dataclasses import astuple, fields
from itertools import groupby
from operator import itemgetter
from os import PathLike
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from pocketcare.errors import format_choices
from pocketcare.events import SECONDS_PER_DAY, Day, TimeParser
from pocketcare.storage import EVENT_COLUMNS, compute_fingerprint
from pocketcare.tabular import FilePath
from pocketcare.utils import create_directory, sanitize_text

from ...bundling.signing import load_sealed_box
from ...data.sources import Data
from ...errors import DataError, ExportError, reraise_as
from ...findings import Findings
from ...utils.progress import log_message, track_progress
from .cases import has_identity_conflict, resolve_assessments
from .clock_eras import ClockEras
from .csv_writer import (
    DEVICES_FILE_NAME,
    EVENTS_FILE_NAME,
    AssessmentCounts,
    assign_file_names,
    open_csv_writer,
    write_assessments,
)
from .device_summaries import (
    DeviceSummary,
    get_latest_observation_end,
    group_exports_by_device,
    summarize_devices,
)
from .export_reader import DeviceExport, ExportReader
from .outcome_linkage import REGISTER_SOURCE, OutcomeLinker
from .records import to_unix_seconds
from .register import read_register
from .spool import Record, Spool

_MAX_LOGGED_DEVICES = 40
_LOG_INTERVAL_FILES = 100
# Identity conflicts are systematic at this count and this fraction of multi-device cases.
_MIN_CONFLICT_COUNT = 3
_MIN_CONFLICT_FRACTION = 0.25
_STATUS_FINDINGS = {
    "conflict": (
        "outcome_conflict",
        "have outcomes, ages or sexes that disagree between sources or versions, so their outcomes "
        "are blank",
    ),
    "too_early": (
        "too_early",
        "were followed by a visit after their follow-up had ended, and by no outcome of their own",
    ),
    "after_outcome": (
        "after_outcome",
        "were made after their case's last outcome was recorded, so theirs are left blank",
    ),
}


def collect(
    folder: FilePath,
    out: FilePath,
    key: FilePath | Sequence[FilePath] | None = None,
    *,
    register: Data | None = None,
    case: str = "case",
    register_until: Day | None = None,
    follow_up_days: float | None = None,
    encoding: str | None = None,
) -> dict[str, Any]:
    """Write events.csv, devices.csv and one table per model to `out`, and return a summary.

    `key` is the path of the secret journal key, or a sequence of paths. `register` is a table of
    outcomes, joined on its `case` column and complete through the day `register_until`.
    `follow_up_days` overrides the value in the bundles.
    """
    folder = Path(folder)
    out = Path(out)
    findings = Findings()
    paths = _find_export_files(folder, out, register)
    key_paths = [key] if isinstance(key, str | PathLike) else key or ()
    decryptors = [load_sealed_box(Path(path)) for path in key_paths]
    if follow_up_days is not None and not 0 < follow_up_days <= 1e5:
        raise ExportError("the follow-up is a number of days, above 0")
    register_end: dict[str, float] = {}
    if register_until:
        with reraise_as(ExportError):
            register_end[REGISTER_SOURCE] = (
                TimeParser("UTC").parse_time(register_until) // SECONDS_PER_DAY + 1
            ) * SECONDS_PER_DAY
    create_directory(out)
    # Decrypted entries stay in the output directory, never in a shared temporary directory.
    with (
        TemporaryDirectory(dir=out, prefix=".pocketcare-") as temp_directory,
        closing((spool := Spool(Path(temp_directory, "spool.db"), decryptors)).db),
    ):
        exports = _load_exports(paths, spool, findings)
        if not exports:
            raise DataError(f"{folder} holds no export of a device")
        _check_decryption(spool, bool(decryptors), findings)
        spool.finalize_journal()
        export_timestamps = [
            to_unix_seconds(export.export_time) for export in exports if export.export_time
        ]
        time_ranges = spool.get_time_ranges()
        eras = ClockEras(
            [first_timestamp for first_timestamp, _ in time_ranges.values()] or export_timestamps
        )
        devices = summarize_devices(exports, time_ranges, eras)
        observation_ends = _get_observation_ends(spool, eras) | register_end
        registers = _read_register_by_model(spool, register, case, encoding)
        for name, count in Counter(spool.answerless_entries.values()).items():
            devices.setdefault(name, DeviceSummary(name)).assessments += count
        (
            out / DEVICES_FILE_NAME
        ).touch()  # Marks the directory as output if this run is interrupted.
        model_summaries = {}
        for model, name in assign_file_names(spool.models).items():
            schema = spool.models[model]
            _check_units_and_case_ids(spool, model, findings)
            days = follow_up_days or schema.follow_up_days
            linker = OutcomeLinker(
                spool, eras, observation_ends, schema.outcome_fields, days, schema.recoded_versions
            )
            cases = track_progress(spool.iter_cases(model), f"Writing {name}")
            counts = write_assessments(out / name, cases, schema, linker, registers.get(model, {}))
            model_summaries[model] = _summarize_assessments(
                out / name, counts, days, devices, findings
            )
        event_summary = _write_events(
            out / EVENTS_FILE_NAME, spool, exports, eras, devices, findings
        )
    sorted_devices = _write_devices(out / DEVICES_FILE_NAME, devices, findings)
    return {
        "devices": [vars(device) for device in sorted_devices],
        "models": model_summaries,
        "events": event_summary,
        "repeats": {name: spool.duplicate_counts[name] for name in ("entries", "events")},
        "findings": [finding._asdict() for finding in findings],
        "warnings": findings.messages,
    }


def _find_export_files(
    input_directory: Path, output_directory: Path, register_source: object
) -> list[Path]:
    if not input_directory.is_dir():
        raise ExportError(f"{input_directory} is not a folder")
    if input_directory.resolve() == output_directory.resolve():
        raise ExportError("write the tables to another folder, or they could replace an export")
    if output_directory.is_file() or (
        any(output_directory.glob("*.csv")) and not (output_directory / DEVICES_FILE_NAME).exists()
    ):
        raise ExportError(
            f"{output_directory} has files that collect did not write: choose a new folder"
        )
    excluded_paths = (
        [output_directory.resolve()]
        if output_directory.resolve().is_relative_to(input_directory.resolve())
        else []
    )
    excluded_paths += (
        [Path(register_source).resolve()] if isinstance(register_source, str | Path) else []
    )
    return [
        path
        for path in sorted(input_directory.rglob("*"))
        if path.is_file() and not path.name.startswith(".")
        if path.suffix.lower() not in (".pcare", ".key", ".pub", ".html")
        if not any(map(path.resolve().is_relative_to, excluded_paths))
    ]


def _load_exports(export_paths: list[Path], spool: Spool, findings: Findings) -> list[DeviceExport]:
    log_message(f"Reading {len(export_paths)} files.")
    exports: list[DeviceExport] = []
    for file_index, reader in enumerate(
        map(ExportReader, track_progress(export_paths, "Reading exports"))
    ):
        if file_index and file_index % _LOG_INTERVAL_FILES == 0:  # A log file has no progress bar.
            log_message(f"Read {file_index} of {len(export_paths)} files.")
        for export, record in reader.read_records():
            spool.add_record(export, record)
        exports += reader.exports.values()
        if 0 in reader.parse_errors:
            findings.add_finding(
                "unreadable_export", f"{reader.path}: {reader.parse_errors.pop(0)}."
            )
        if reader.is_truncated:
            findings.add_finding("damaged_export", f"{reader.path}: lines are missing from it.")
        if reader.parse_errors:
            line_number = min(reader.parse_errors)
            findings.add_finding(
                "damaged_export",
                f"{reader.path}: {len(reader.parse_errors)} lines are left out. On line {line_number}, "
                f"{reader.parse_errors[line_number]}. Another export of that device would make up for them.",
            )
    return exports


def _check_decryption(spool: Spool, has_key: bool, findings: Findings) -> None:
    undecrypted_count = len(spool.undecrypted_entries)
    if undecrypted_count and has_key and not spool.models and not spool.answerless_entries:
        raise DataError(f"none of the {undecrypted_count} sealed entries opens with this key")
    if undecrypted_count and has_key:
        message = (
            f"{undecrypted_count} entries are sealed for another key, or damaged, and are left out."
        )
        findings.add_finding("unopened_entries", message)
    elif undecrypted_count:
        findings.add_finding(
            "unopened_entries", f"{undecrypted_count} entries are sealed: give --key to open them."
        )
    if spool.answerless_entries:
        message = "entries keep no answers. A store keeps them only if it is given a journal key."
        findings.add_finding("bare_entries", f"{len(spool.answerless_entries)} {message}")


def _check_units_and_case_ids(spool: Spool, model_name: str, findings: Findings) -> None:
    if legacy_columns := spool.models[model_name].legacy_unit_columns:
        column_names_text = format_choices(
            sorted({name for group in legacy_columns.values() for name in group.values()})
        )
        message = f"a unit changed between versions, so earlier answers are apart, in {column_names_text}."
        findings.add_finding("unit_changed", f"{message} Convert them.")
    visits_by_case = (
        resolve_assessments(entries, ())
        for _, entries in spool.iter_cases(model_name, shared_only=True)
    )
    conflict_flags = [
        has_identity_conflict(group)
        for group in visits_by_case
        if len({visit["device"] for visit in group}) > 1
    ]
    if sum(conflict_flags) >= max(
        _MIN_CONFLICT_COUNT, _MIN_CONFLICT_FRACTION * len(conflict_flags)
    ):
        spool.partition_cases_by_device(model_name)
        findings.add_finding(
            "shared_cases",
            f"devices give one case to people of another age or sex, {sum(conflict_flags)} times. So each "
            "device's cases are kept apart, and take no outcome from another device or a register.",
        )


def _get_observation_ends(spool: Spool, eras: ClockEras) -> dict[str, float]:
    """Map each device in `spool` to the end of its observation window, in Unix seconds."""
    end_times = {
        device_id: get_latest_observation_end(device_exports, eras)
        for device_id, device_exports in group_exports_by_device(spool.journal_exports).items()
    }
    return {device_id: to_unix_seconds(time) for device_id, time in end_times.items() if time}


def _read_register_by_model(
    spool: Spool, register_source: Data | None, case_column: str, encoding: str | None
) -> dict[str, dict[str, list[Record]]]:
    if register_source is None:
        return {}
    registers = {
        model: outcomes
        for model, schema in spool.models.items()
        if (
            outcomes := read_register(register_source, case_column, schema.outcome_fields, encoding)
        )
        is not None
    }
    if not registers:
        expected_columns = {
            field.name for schema in spool.models.values() for field in schema.outcome_fields
        }
        columns_text = (
            " or ".join(map(repr, sorted(expected_columns))) or "an opened assessment to join it to"
        )
        raise DataError(f"the register needs a column for the outcome: {columns_text}")
    return registers


def _summarize_assessments(
    table_path: Path,
    assessment_counts: AssessmentCounts,
    follow_up_days: float | None,
    device_summaries: dict[str, DeviceSummary],
    findings: Findings,
) -> dict[str, Any]:
    """Return a summary of `assessment_counts` for the table at `table_path`.

    The counts are also logged and added to `device_summaries`, and their warnings to `findings`.
    """
    for device_id in assessment_counts.assessment_counts | assessment_counts.outcome_counts:
        device = device_summaries.setdefault(device_id, DeviceSummary(device_id))
        device.assessments += assessment_counts.assessment_counts[device_id]
        device.outcomes += assessment_counts.outcome_counts[device_id]
    status_counts = assessment_counts.status_counts
    row_count = assessment_counts.status_counts.total()
    waiting_text = (
        f", and {status_counts['waiting']} await an export made after their follow-up"
        if follow_up_days
        else ""
    )
    log_message(
        f"Wrote {table_path}: {row_count} assessments. {status_counts['done']} have an outcome{waiting_text}."
    )
    if assessment_counts.rejected_count:
        log_message(
            f"{assessment_counts.rejected_count} more had answers that were refused, and are in "
            "a table beside it."
        )
    for status, (code, message) in _STATUS_FINDINGS.items():
        if status_counts[status]:
            location_text = f"Their follow_up in {table_path.name} is {status}."
            findings.add_finding(
                code, f"{status_counts[status]} assessments {message}. {location_text}"
            )
    if assessment_counts.unmatched_count:
        message = "cases have an outcome and no assessment. Are their references spelled alike?"
        findings.add_finding("unmatched_outcomes", f"{assessment_counts.unmatched_count} {message}")
    if status_counts["done"] and not follow_up_days and status_counts["unknown"]:
        findings.add_finding(
            "no_follow_up_time",
            f"the model of {table_path.name} gives no follow-up time. If bad outcomes are known sooner "
            "than good ones, its risks will seem too low: give --follow-up DAYS.",
        )
    return {
        "path": str(table_path),
        "rows": row_count,
        "follow_up": dict(status_counts),
        "refused": assessment_counts.rejected_count,
    }


def _write_events(
    output_path: Path,
    spool: Spool,
    exports: list[DeviceExport],
    eras: ClockEras,
    device_summaries: dict[str, DeviceSummary],
    findings: Findings,
) -> dict[str, Any]:
    erased_fingerprints = {digest for export in exports for digest in export.erased_fingerprints}
    counts = Counter[str]()
    with open_csv_writer(output_path, EVENT_COLUMNS) as write_row:
        for learner, events in groupby(
            track_progress(spool.iter_events(), "Writing events"), itemgetter(0)
        ):
            if compute_fingerprint(learner) in erased_fingerprints:
                counts["erased"] += 1
                continue
            learner_exports = spool.exports_by_learner[learner]
            device = device_summaries[max(export.device for export in learner_exports)]
            observation_end = get_latest_observation_end(learner_exports, eras)
            device.learners += 1
            for event in events:
                write_row(
                    (*event, device.device, observation_end.isoformat() if observation_end else "")
                )
                device.events += 1
    for name in ("learners", "events"):
        counts[name] = sum(getattr(device, name) for device in device_summaries.values())
    log_message(f"Wrote {output_path}: {counts['events']} events of {counts['learners']} learners.")
    if counts["erased"]:
        message = (
            "learners were erased on their devices, and are left out. Earlier exports hold them"
        )
        findings.add_finding("erased_learners", f"{counts['erased']} {message}: delete those.")
    return {
        "path": str(output_path),
        **{name: counts[name] for name in ("events", "learners", "erased")},
    }


def _write_devices(
    output_path: Path, device_summaries: dict[str, DeviceSummary], findings: Findings
) -> list[DeviceSummary]:
    """Write `device_summaries` to `output_path`; return them by ascending last export time."""
    sorted_devices = sorted(
        device_summaries.values(), key=lambda device: (device.last_heard, device.device)
    )
    with open_csv_writer(output_path, [field.name for field in fields(DeviceSummary)]) as write_row:
        for device in sorted_devices:
            write_row(astuple(device))
    log_message(
        f"{'device':<14}{'last heard':<12}exports  assessments  outcomes  learners   events"
    )
    for summary in sorted_devices[:_MAX_LOGGED_DEVICES]:
        name = sanitize_text(summary.device[:10]) or "(not named)"
        log_message(
            f"{name:<14}{summary.last_heard[:10]:<12}{summary.exports:>7}{summary.assessments:>13}"
            f"{summary.outcomes:>10}{summary.learners:>10}{summary.events:>9}"
        )
    log_message(f"Wrote {output_path}, which has all {len(sorted_devices)}.")
    if wrong_clock_ids := [
        sanitize_text(device.device[:10]) for device in sorted_devices if device.wrong_clock
    ]:
        findings.add_finding(
            "wrong_clock", f"the date is or was wrong on {format_choices(wrong_clock_ids)}."
        )
    return sorted_devices
