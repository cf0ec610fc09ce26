"""Rank learners by churn risk for a supervisor's calls, with a reason for each."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from datetime import date
from numbers import Integral
from typing import NamedTuple

from ..core.event_counts import find_active_days
from ..errors import Problem, format_choices, make_input_error
from ..events.event_parsing import TimedEvents
from ..events.logs import LogSource, read_log
from ..events.timestamps import EPOCH, SECONDS_PER_DAY, to_date
from ..events.types import Day
from ..inputs.problems import make_problem
from ..model import Model
from .reasons import format_risk_reasons


class Call(NamedTuple):
    """A call list entry for one learner.

    `risk` and `days_away` are computed for `as_of`: the requested date, or the end of the device's
    observation window if that is earlier.
    """

    learner: str
    risk: float
    days_away: int
    reason: str
    as_of: date


@dataclass(frozen=True)
class CallList:
    """`calls` in descending order of risk, and churned learners in `left`, most recent first.

    Each entry in `left` has a risk of 1.
    """

    calls: tuple[Call, ...]
    left: tuple[Call, ...]
    not_started: tuple[str, ...]
    warnings: tuple[Problem, ...]


class _ScoredCall(NamedTuple):
    call: Call
    features: dict[str, float]


def calls(
    model: Model,
    log: LogSource,
    as_of: Day,
    top: int = 20,
    *,
    language: str = "en",
    columns: Mapping[str, str] | None = None,
    encoding: str | None = None,
) -> CallList:
    """Return the `top` learners by churn risk, and separately those who have already churned.

    `log` is a file, a list of rows, a DataFrame or a {learner: events} mapping. `columns` overrides
    the names of the learner, time and other columns.
    """
    activity = model._activity_encoder
    phrases = model.phrases(language)
    if not isinstance(top, Integral) or top < 1:
        raise make_input_error("argument", f"top must be a whole number from 1 up, not {top!r}")
    today = to_date(activity.event_reader.time_parser.parse_time(as_of) // SECONDS_PER_DAY)
    parsed_log = read_log(model._bundle.manifest, log, as_of, columns, encoding)
    warnings = dict.fromkeys(parsed_log.warnings)
    active_calls = []
    churned_calls = []
    unstarted_names = []
    skewed_counts = {}
    for name, learner in parsed_log.learners.items():
        day = min(today, learner.watched_until or today)
        epoch_day = day.toordinal() - EPOCH.toordinal()
        events = activity.event_reader.aggregate_events(learner.timed_events, epoch_day)
        if events.skewed_count:
            skewed_counts[name] = events.skewed_count
        if not events.days:
            unstarted_names.append(name)
        elif (inactive_days := epoch_day - events.days[-1]) >= activity.churn_gap:
            last_active_date = to_date(_find_last_event_day(learner.timed_events, epoch_day))
            churned_calls.append(
                Call(
                    name,
                    1.0,
                    (day - last_active_date).days,
                    phrases.say("call_left", date=str(last_active_date)),
                    day,
                )
            )
        else:
            features = activity.to_feature_row(events, epoch_day)
            prediction = model.predict(features, language=language)
            warnings |= dict.fromkeys(
                warning for warning in prediction.warnings if warning.code != "wrong_clock"
            )
            active_calls.append(
                _ScoredCall(Call(name, prediction.risk, inactive_days, "", day), features)
            )
            # Bound memory use: retain features only for learners who can still be in the top.
            if len(active_calls) > 2 * top + 1000:
                active_calls = _select_top_calls(active_calls, top)
    if skewed_counts:
        summary = phrases.problem(
            make_problem("wrong_clock", "time", count=sum(skewed_counts.values()))
        )
        message = f"{summary.message}: {format_choices(list(skewed_counts))}"
        warnings[Problem(summary.field, summary.code, message)] = None

    def add_reason(call: Call, features: dict[str, float]) -> Call:
        reasons = format_risk_reasons(features, model.explain(features).contributions, phrases)
        stale_notices = (
            [phrases.say("call_stale", date=str(call.as_of))] if call.as_of < today else []
        )
        return call._replace(reason=" ".join([*reasons, *stale_notices]))

    return CallList(
        tuple(add_reason(*scored_call) for scored_call in _select_top_calls(active_calls, top)),
        tuple(sorted(churned_calls, key=lambda call: (call.days_away, call.learner))),
        tuple(unstarted_names),
        tuple(warnings),
    )


def _select_top_calls(scored_calls: list[_ScoredCall], max_count: int) -> list[_ScoredCall]:
    return sorted(
        scored_calls, key=lambda scored_call: (-scored_call.call.risk, scored_call.call.learner)
    )[:max_count]


def _find_last_event_day(events: TimedEvents, end_day: int) -> int:
    """Return the day of the last of `events` up to `end_day`, of which there must be one."""
    return find_active_days(events.select_span(0, end_day).seconds, None)[-1]
