"""Determine each learner's observation window. Inactivity after it is censored."""

from collections import defaultdict
from collections.abc import Hashable, Mapping

from pocketcare.events import (
    CleanedLog,
    History,
    Observation,
    ParsedEvents,
    detect_device_end_days,
    to_date,
)

from ...errors import DataError
from ...findings import Findings
from .labels import estimate_log_end
from .staggered_exports import estimate_first_export_day


def resolve_observation_windows(
    log: CleanedLog[ParsedEvents], findings: Findings
) -> tuple[dict[str, History], dict[str, int]]:
    """Return the history and last observed day of each learner in `log` who can be labeled."""
    _report_clock_skew(log, findings)
    histories = {
        user: events.to_history()
        for user, events in log.events.items()
        # With a skewed export day the observation window is unknown, and imputing it would bias
        # the churn labels.
        if len(events.days) and not log.observations[user].has_skewed_export_day
    }
    end_days = {
        user: export_day
        for user in histories
        if (export_day := log.observations[user].export_day) is not None
    }
    if histories_without_end := {
        user: history for user, history in histories.items() if user not in end_days
    }:
        end_days |= _infer_end_days(histories_without_end, log.observations, findings)
    return histories, end_days


def _report_clock_skew(log: CleanedLog[ParsedEvents], findings: Findings) -> None:
    """Add the `wrong_clock` findings, or raise `DataError` if `log` is unusable."""
    if log.span is None:
        raise DataError("the log has no events")
    first_day, last_day = log.span
    user_count = len(log.observations)
    misdated_user_count = sum(entry.has_skewed_export_day for entry in log.observations.values())
    misdated_event_count = log.skewed_count + sum(
        events.skewed_count for events in log.events.values()
    )
    if 2 * misdated_user_count > user_count:
        raise DataError(
            f"watched_until cannot be right for {misdated_user_count} of {user_count} "
            "learners: it must be when their device was exported, such as 2024-03-31T17:00:00"
        )
    if misdated_event_count:
        message = (
            f"{misdated_event_count} events seem to be dated by a wrong clock, and are set aside."
        )
        findings.add_finding(
            "wrong_clock",
            f"{message} The log runs from {to_date(first_day)} to {to_date(last_day)}.",
        )
    if misdated_user_count:
        message = (
            f"{misdated_user_count} learners are left out, since a wrong clock gave their "
            "watched_until."
        )
        findings.add_finding("wrong_clock", message)


def _infer_end_days(
    histories: Mapping[str, History], observations: Mapping[str, Observation], findings: Findings
) -> dict[str, int]:
    """Infer the last observed day for each of `histories`, which lack `watched_until`."""
    log_end_day = estimate_log_end(list(histories.values()))
    # Learners with an unknown device may be the whole log, in which a drop-off can be real churn.
    device_ends = detect_device_end_days(
        {user: entry for user, entry in observations.items() if entry.device is not None},
        log_end_day,
    )
    end_days = {user: device_ends[user] for user in histories if user in device_ends}
    first_export_day = estimate_first_export_day(
        [history.days for history in histories.values()], log_end_day
    )
    if first_export_day is not None:
        end_days = {
            user: min(max(day, first_export_day), log_end_day)
            for user, day in _find_last_peer_activity(histories, observations).items()
        } | end_days
    if end_days:
        _report_staggered_exports(
            min(end_days.values()) if first_export_day is None else first_export_day, findings
        )
    return dict.fromkeys(histories, log_end_day) | end_days


def _report_staggered_exports(first_export_day: int, findings: Findings) -> None:
    findings.add_finding(
        "staggered_exports",
        f"After {to_date(first_export_day)}, regular learners vanish much faster than before, as when "
        "devices are exported on different days. Later silence is not counted as churn, unless "
        "others on the same device were still logged. To settle it, give the log a "
        "watched_until column, as `collect` does.",
    )


def _find_last_peer_activity(
    histories: Mapping[str, History], observations: Mapping[str, Observation]
) -> dict[str, int]:
    """Map each learner in `histories` to the last active day of any peer on the same device, or 0.

    `observations` gives each learner's device. Censoring at the learner's own last active day would
    be informative censoring.
    """
    last_days = defaultdict[Hashable, list[int]](lambda: [0])
    for user, history in histories.items():
        if (device := observations[user].device) is not None:
            last_days[device].append(int(history.days[-1]))
    last_two_days = {device: sorted(days)[-2:] for device, days in last_days.items()}
    peer_days = {}
    for user, history in histories.items():
        second_last_day, last_day = last_two_days.get(observations[user].device, (0, 0))
        peer_days[user] = second_last_day if history.days[-1] == last_day else last_day
    return peer_days
