"""Decide when a case closes. A case groups a patient's visits that share one outcome."""

from __future__ import annotations

from datetime import datetime, timedelta

_SECONDS_PER_DAY = timedelta(days=1).total_seconds()


def is_case_open(
    first_visit_time: datetime,
    follow_up_days: float | None,
    *,
    has_outcome: bool,
    now: datetime | None = None,
) -> bool:
    """Return whether a visit at `now` belongs to the case that began at `first_visit_time`.

    A case closes when it has an outcome, or when more than `follow_up_days` have elapsed. `now`
    defaults to the current time, and a naive datetime is local time.
    """
    # Subtract Unix times, as `collect` does: datetime subtraction ignores daylight saving changes.
    elapsed_seconds = (now or datetime.now()).timestamp() - first_visit_time.timestamp()
    return not (
        has_outcome or is_follow_up_exceeded(elapsed_seconds / _SECONDS_PER_DAY, follow_up_days)
    )


def is_follow_up_exceeded(elapsed_days: float, follow_up_days: float | None) -> bool:
    """Return whether `elapsed_days` between two visits exceeds `follow_up_days`.

    Such visits do not share an outcome. There is no limit if `follow_up_days` is None or 0.
    """
    return elapsed_days > follow_up_days if follow_up_days else False
