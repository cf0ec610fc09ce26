"""Derive the outcome fields and the follow-up period from a manifest."""

from __future__ import annotations

from ..inputs.fields import Field
from .manifest import Manifest

# Separates the outcome values that are merged into one class.
CLASS_SEPARATOR = " | "
BINARY_LABELS = ("no", "yes")
# The recorded value of a survival outcome with no observed event.
CENSORED = "censored"
_DAYS_PER_UNIT = {"hour": 1 / 24, "day": 1.0, "week": 7.0, "month": 365.25 / 12, "year": 365.25}


def get_days_per_unit(time_unit: str) -> float | None:
    return _DAYS_PER_UNIT.get(time_unit.strip().lower().removesuffix("s"))


def build_outcome_fields(manifest: Manifest) -> tuple[Field, ...]:
    if "activity" in manifest:
        return ()
    outcome = manifest["outcome"]
    records = manifest.get("records", {})
    outcome_spec = records.get("outcome", {})
    if "horizon" in outcome:
        events = [*outcome_spec.get("bad", ()), *outcome_spec.get("competing", ())]
        values = (CENSORED, *map(str, events)) if events else BINARY_LABELS
        unit = outcome.get("time_unit", "")
        return (
            Field(str(outcome_spec.get("event", "event")), "category", values=values),
            Field(str(outcome_spec.get("time", "time")), "number", unit=unit, range=(0, 1e15)),
        )
    if "when" in outcome:
        # The manifest stores only the `when` condition, not the column's values.
        return (Field(outcome["column"], "number" if records.get("is_measured", True) else "text"),)
    labels = tuple(
        label for class_name in outcome["classes"] for label in class_name.split(CLASS_SEPARATOR)
    )
    return (Field(outcome["column"], "category", values=labels),)


def get_follow_up_days(manifest: Manifest) -> float | None:
    """Return the spec's follow-up period in days, defaulting to the survival horizon."""
    outcome = manifest["outcome"]
    if days := manifest.get("records", {}).get("follow_up_days"):
        return days
    days_per_unit = get_days_per_unit(outcome.get("time_unit", ""))
    return outcome["horizon"] * days_per_unit if days_per_unit and "horizon" in outcome else None


def list_bad_outcomes(manifest: Manifest) -> list[str]:
    """Return the adverse values of the first outcome field; empty for a `when` condition."""
    outcome = manifest["outcome"]
    if "horizon" in outcome:
        bad_values = manifest.get("records", {}).get("outcome", {}).get("bad", BINARY_LABELS[1:])
        return [] if "activity" in manifest else list(map(str, bad_values))
    return (
        []
        if "when" in outcome
        else [label for class_name in outcome["bad"] for label in class_name.split(CLASS_SEPARATOR)]
    )
