"""Draft a commented spec from a table's audit, without disclosing any individual row."""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from pocketcare.inputs import normalize_text
from pocketcare.tabular import ColumnDeclaration, FileMetadata, FilePath, JoinRequest, ReadOptions

from ...data.audit.audit_table import AuditResult, audit_table
from ...data.audit.issues import AuditIssue, ColumnRole, TableRoles, format_feature_section
from ...data.sources import read_raw_table
from ...errors import DataError
from ...spec.join import JoinSettings
from ...spec.schema import MAX_FEATURES
from ...spec.validation import validate_table
from .dry_run import dry_run_draft, propose_threshold, summarize_field
from .features import DraftSection, draft_feature, find_location_features, make_excluded_section
from .notations import FeatureTables, declare_notations
from .outcome import OutcomeDeclaration, Prompt, draft_outcome, insert_outcome_placeholder
from .post_outcome import is_post_outcome
from .study_design import DesignDeclaration, draft_design, resolve_design
from .survey import collect_translations, get_declared_keys, read_survey_export
from .toml_writer import derive_model_name, format_draft
from .xlsform import Questionnaire, read_xlsform

_POST_OUTCOME_HINT = "Add it only if it is known when the prediction is made"


def draft_spec(
    data_path: FilePath,
    outcome_column: str | None,
    xlsform_path: Path | None = None,
    bad: Sequence[str] = (),
    encoding: str | None = None,
    *,
    good: Sequence[str] = (),
    missing: Sequence[str] = (),
    join: Mapping[str, Any] | None = None,
    prompt: Prompt | None = None,
    design: DesignDeclaration | None = None,
) -> str:
    """Return the TOML text of a draft spec for the table at `data_path`.

    If `outcome_column` is None, the file is an event log. `bad`, `good` and `missing` declare
    outcome values, and `prompt` is called for the undeclared ones. `join` has the keys of
    `[join]`, which is otherwise proposed for a longitudinal export.
    """
    design = design or DesignDeclaration()
    if outcome_column is None:
        if xlsform_path or bad or good or missing or join or any(design):
            raise DataError("name the column to predict with --outcome")
        from .churn import draft_churn_spec  # imports duckdb

        return draft_churn_spec(data_path, encoding)
    questionnaire: Questionnaire | None = None
    event_join = validate_table(JoinSettings, join, "join").to_event_join() if join else None
    options = ReadOptions(
        {
            outcome_column: ColumnDeclaration(
                None, [*bad, *good, *design.competing, *design.censored], missing
            )
        },
        JoinRequest(
            event_join,
            [outcome_column, *filter(None, [design.time, design.end])],
            is_training=True,
            is_draft=True,
        ),
    )
    if xlsform_path:
        table, questionnaire = read_survey_export(
            read_xlsform(xlsform_path, outcome_column), data_path, outcome_column, encoding, options
        )
        declared_features = {
            name: get_declared_keys(question) for name, question in questionnaire.questions.items()
        }
    else:
        table = read_raw_table(
            data_path,
            [outcome_column],
            True,
            encoding,
            outcome_names=[outcome_column],
            options=options,
        )
        declared_features = _get_candidate_features(
            [name for name in table.columns if name != outcome_column]
        )
    table, declared_features = declare_notations(table, declared_features)
    design, table, time_keys = resolve_design(design, table, outcome_column, good, missing)
    audit = audit_table(
        table, _get_declared_roles(declared_features, outcome_column), infer_group=True
    )
    outcome_section, is_bad = draft_outcome(
        audit,
        outcome_column,
        _group_issues_by_column(audit.issues)[outcome_column],
        OutcomeDeclaration(bad, [*good, *design.competing, *design.censored], missing),
        None if design.time else prompt,
    )
    settings = {"name": derive_model_name(data_path), "teacher": "auto"}
    detected_settings = {
        "encoding": encoding,
        "person": audit.person_column,
        "group": audit.group_column,
    }
    root_section = DraftSection(
        settings | {key: value for key, value in detected_settings.items() if value}
    )
    root_section.comments += [
        issue.message for issue in audit.issues if issue.code in ("not_data", "rejected_rows")
    ]
    design_reasons = draft_design(audit, design, root_section, outcome_section, time_keys, is_bad)
    declared_features = {
        name: table for name, table in declared_features.items() if name not in design_reasons
    }
    features = _draft_features(
        audit,
        declared_features,
        outcome_column,
        list(audit.find_leakage_issues(is_bad == 1, ~np.isnan(is_bad))),
    )
    if not any(section.table for section in features.values()):
        features = _draft_features(audit, declared_features, outcome_column, [])
    features |= {
        name: make_excluded_section(reason)
        for name, reason in (
            (questionnaire.skipped if questionnaire else {}) | design_reasons
        ).items()
    }
    _add_column_labels(features, table.metadata)
    if not any(section.table for section in features.values()):
        reasons = [f"{name}: {section.comments[0]}" for name, section in features.items()]
        if table.metadata.join:
            reasons.insert(
                0, "To use more events of this export, name each with --predictor-event."
            )
        raise DataError("\n".join(["no column can serve as a feature", *reasons[:20]]))

    assert outcome_section.table is not None
    outcome_section.table["threshold"] = 0.5
    # A build splits a pair only for the features that declare it.
    unused_parts = {
        name
        for name, keys in declared_features.items()
        if "pair" in keys and not features[name].table
    }
    audit = replace(
        audit, table=audit.table.select_columns(audit.table.columns.keys() - unused_parts)
    )
    if (cohort := dry_run_draft(audit, root_section, outcome_section, features)) is not None:
        outcome_section.table["threshold"], flagged_fraction = propose_threshold(cohort)
        if flagged_fraction is not None:
            outcome_section.comments.append(
                f"A trial model puts about {flagged_fraction:.0%} of people at or above it."
            )
        for field in cohort.fields:
            features[field.name].comments.insert(0, summarize_field(cohort, field))
    if outcome_section.is_undecided:
        insert_outcome_placeholder(outcome_section)
    tables = {name: section.table for name, section in features.items() if section.table}
    return format_draft(
        root_section,
        outcome_section,
        features,
        collect_translations(questionnaire, tables) if questionnaire else {},
        table.metadata,
    )


def _add_column_labels(features: dict[str, DraftSection], metadata: FileMetadata) -> None:
    """Give each of `features` the label that its file has for it, unless it has one already."""
    for name, section in features.items():
        if section.table and (label := metadata.column_labels.get(name, name)) != name:
            section.table.setdefault("label", label)


def _get_candidate_features(column_names: list[str]) -> FeatureTables:
    locations = find_location_features(column_names)
    axes = [key for table in locations.values() for key in table["columns"]]
    return locations | {name: {} for name in column_names if name not in axes}


def _get_declared_roles(declared_features: FeatureTables, outcome_column: str) -> TableRoles:
    """Return the roles of `outcome_column` and `declared_features`. The audit infers the rest."""
    columns = {outcome_column: ColumnRole("outcome", "outcome")}
    for name, table in declared_features.items():
        if "columns" in table:
            columns |= dict.fromkeys(
                table["columns"], ColumnRole("place", format_feature_section(name))
            )
        elif "range" in table:
            columns[name] = ColumnRole(
                "number", format_feature_section(name), range=tuple(table["range"])
            )
        elif "pair" in table:
            columns[name] = ColumnRole("number", format_feature_section(name))
    return TableRoles(columns)


def _group_issues_by_column(issues: Iterable[AuditIssue]) -> dict[str | None, list[AuditIssue]]:
    issues_by_column = defaultdict(list)
    for issue in issues:
        issues_by_column[issue.column].append(issue)
    return issues_by_column


def _find_name_collision(
    audit: AuditResult, column_name: str, colliding_names: list[str]
) -> str | None:
    """Return the one of `colliding_names` that prevents using `column_name`, or None.

    The device cannot distinguish these names. Another column blocks `column_name` if it comes first
    or has different values.
    """
    for other_name in (other_name for other_name in colliding_names if other_name != column_name):
        hashes, other_hashes = (audit.columns[key].row_hashes for key in (column_name, other_name))
        if other_name == colliding_names[0] or not np.array_equal(hashes, other_hashes):
            return other_name
    return None


def _draft_features(
    audit: AuditResult,
    declared_features: FeatureTables,
    outcome_column: str,
    leakage_issues: list[AuditIssue],
) -> dict[str, DraftSection]:
    issues = _group_issues_by_column([*audit.issues, *leakage_issues])
    features = {}
    metadata = audit.table.metadata
    names_by_key = defaultdict(list)
    remaining_count = MAX_FEATURES
    for name in (outcome_column, *audit.columns):
        names_by_key[normalize_text(name)].append(name)
    for name, table in declared_features.items():
        if name in (audit.person_column, audit.group_column):
            section = make_excluded_section(
                f"it is the {'person' if name == audit.person_column else 'group'}"
            )
        elif name in metadata.system_columns and not table:
            section = make_excluded_section("the system that exported the table fills it in")
        elif name in metadata.excluded_columns:
            section = make_excluded_section("none of predictor_events records it")
        elif colliding_name := _find_name_collision(
            audit, name, names_by_key[normalize_text(name)]
        ):
            section = make_excluded_section(
                f"its name is too like {colliding_name}; rename it to use it"
            )
        elif is_post_outcome(name):
            section = make_excluded_section(
                f"its name suggests that it is known only after {outcome_column}. {_POST_OUTCOME_HINT}"
            )
        elif not remaining_count:
            section = make_excluded_section(f"a spec takes {MAX_FEATURES} features")
        else:
            feature_issues = [
                issue for key in table.get("columns", [name]) for issue in issues[key]
            ]
            section = draft_feature(audit, name, feature_issues, table)
        features[name] = section
        remaining_count -= bool(section.table)
    return features
