"""Implement `Model.progress`: track a saved plan by day, and replace it once it is invalid."""

from __future__ import annotations

from collections.abc import Collection, Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from ..errors import make_input_error
from ..events.history import History
from ..events.timestamps import to_date
from ..events.types import Day, Events
from ..i18n.phrases import Phrases, to_sentence_case
from ..inference.heads import to_log_odds
from .formatting import format_day
from .planner import Planner
from .results import Plan, Progress, Step
from .schedules import IDLE_DAYS
from .serialization import SavedPlan, parse_saved_plan


class ProgressTracker:
    """Track one learner's plan against the `events` logged up to `today`."""

    def __init__(
        self, planner: Planner, events: Events, today: Day, margin: float, phrases: Phrases
    ) -> None:
        self._planner = planner
        self._margin = margin
        self._phrases = phrases
        self._activity_reader = planner.activity_reader
        self._actions = planner.actions
        self._plan_days = self._activity_reader.plan_days
        self._events = _materialize_events(events)
        self._history, self._today, self._warnings = self._activity_reader.read_history(
            self._events, today
        )
        self._feature_row = self._activity_reader.compute_feature_values(self._history, self._today)

    def get_progress(self, serialized_plan: str | None, locked_kinds: Collection[str]) -> Progress:
        if not isinstance(serialized_plan, str | None):
            raise make_input_error(
                "argument", "kept must be the text of a plan's or a progress's kept"
            )
        locked_mask = self._planner.encode_locked_mask(locked_kinds)
        saved_plan, renewal_reason = self._validate_plan(
            parse_saved_plan(serialized_plan or "", self._actions, self._plan_days), locked_mask
        )
        status = ""
        warning_codes = self._planner.optimizer.warning_codes
        if saved_plan is None:
            saved_plan, status, warning_codes = self._create_plan(locked_mask)
        steps = self._build_steps(saved_plan) if saved_plan else ()
        remaining_steps = [step for step in steps if not step.done]
        due_steps = tuple(step for step in remaining_steps if step.day == to_date(self._today))
        if saved_plan:
            status = "due" if due_steps else "rest" if remaining_steps else "done"
        planned_day_count = len({step.day for step in steps})
        done_day_count = planned_day_count - len({step.day for step in remaining_steps})
        format_message = self._phrases.say
        return Progress(
            status=status,
            text=self._format_headline(status, remaining_steps),
            steps=steps,
            due=due_steps,
            days_done=done_day_count,
            days_asked=planned_day_count,
            summary=format_message(
                "days_done", done=str(done_day_count), asked=str(planned_day_count)
            )
            if saved_plan
            else "",
            plan=self._build_remaining_plan(saved_plan) if saved_plan and remaining_steps else None,
            renewed=renewal_reason,
            notice=format_message(f"plan_{renewal_reason}")
            if renewal_reason and saved_plan
            else "",
            kept=saved_plan.to_json(self._actions) if saved_plan else "",
            caveat=format_message("plan_caveat"),
            warnings=self._planner.collect_warnings(
                self._warnings, self._feature_row, warning_codes, self._phrases
            ),
        )

    def _validate_plan(
        self, saved_plan: SavedPlan | None, locked_mask: int
    ) -> tuple[SavedPlan | None, str]:
        """Return (`saved_plan`, "") if the plan is still valid, or else (None, renewal reason).

        The reason is "missed" or "ended", or "" if there is no plan, it is dated in the future, or
        it still requires an action in `locked_mask`.
        """
        # A plan dated in the future indicates clock skew.
        if saved_plan is None or saved_plan.as_of > self._today:
            return None, ""
        # After two plan lengths, report the plan as ended even if days were missed.
        if self._today > saved_plan.as_of + 2 * self._plan_days:
            return None, "ended"
        remaining_schedule = self._get_remaining_schedule(saved_plan)
        if any(remaining_schedule[: max(self._today - saved_plan.as_of - 1, 0)]):
            return None, "missed"
        if self._today > saved_plan.as_of + self._plan_days:
            return None, "ended"
        return (
            None
            if any(action_mask & locked_mask for action_mask in remaining_schedule)
            else saved_plan
        ), ""

    def _create_plan(self, locked_mask: int) -> tuple[SavedPlan | None, str, tuple[str, ...]]:
        """Return (saved plan, status, warning codes) for a new plan without the actions in
        `locked_mask`.

        The plan may start today unless an action was already done today. If it may, and the learner
        is at high risk, the first step is today.
        """
        today_counts = self._history.slice_window(self._today, 1)[0]
        as_of = self._today if today_counts[self._actions.metric_indexes].any() else self._today - 1
        is_past = self._history.days <= as_of
        history = History(self._history.days[is_past], self._history.counts[is_past])
        feature_row = self._activity_reader.compute_feature_values(history, as_of)
        # The learner is active now, and may not return for a step that is days later.
        start_immediately = (
            as_of < self._today
            and self._planner.scorer.predict_row_risk(feature_row) >= self._planner.scorer.threshold
        )
        result = self._planner.optimizer.optimize_schedules(
            history, as_of, feature_row, 1, self._margin, locked_mask, start_immediately
        )
        saved_plan = SavedPlan(as_of, result.choices[0].schedule) if result.choices else None
        return saved_plan, result.status, result.warning_codes

    def _get_remaining_schedule(self, saved_plan: SavedPlan) -> list[int]:
        """Return the schedule of `saved_plan` without the actions that were done on their day."""
        daily_counts = self._history.slice_window(
            saved_plan.as_of + self._plan_days, self._plan_days
        )
        done_masks = (daily_counts[:, self._actions.metric_indexes] > 0) @ self._actions.bits
        return (np.array(saved_plan.schedule) & ~done_masks).tolist()

    def _build_steps(self, saved_plan: SavedPlan) -> tuple[Step, ...]:
        steps = []
        phrases = self._phrases
        for index, remaining_mask in enumerate(self._get_remaining_schedule(saved_plan)):
            day = to_date(saved_plan.as_of + 1 + index)
            for kind in self._actions.decode_kinds(saved_plan.schedule[index]):
                label = phrases.action(kind)
                is_done = kind not in self._actions.decode_kinds(remaining_mask)
                text = phrases.say(
                    "step", action=label, day=format_day(phrases, day, self._plan_days)
                )
                steps.append(Step(day, kind, label, to_sentence_case(text), is_done))
        return tuple(steps)

    def _format_headline(self, status: str, remaining_steps: list[Step]) -> str:
        phrases = self._phrases
        actions = ""
        if remaining_steps:
            day = remaining_steps[0].day
            day_text = (
                phrases.say("today")
                if status == "due"
                else format_day(phrases, day, self._plan_days)
            )
            labels = [step.label for step in remaining_steps if step.day == day]
            actions = phrases.listing(
                [phrases.say("step", action=label, day=day_text) for label in labels]
            )
        return to_sentence_case(phrases.say(f"plan_{status}", actions=actions))

    def _build_remaining_plan(self, saved_plan: SavedPlan) -> Plan:
        """Return the incomplete steps of `saved_plan` as a `Plan`, with risks recomputed as of today."""
        planner = self._planner
        activity_reader = self._activity_reader
        remaining_plan = SavedPlan(saved_plan.as_of, self._get_remaining_schedule(saved_plan))
        until = saved_plan.as_of + self._plan_days
        history = self._simulate_history(remaining_plan)
        idle_risk, plan_risk, later_risk = (
            planner.scorer.predict_row_risk(activity_reader.compute_feature_values(*scenario))
            for scenario in ((self._history, until), (history, until), (history, until + IDLE_DAYS))
        )
        is_robust = bool(
            planner.optimizer.is_robust(
                to_log_odds(plan_risk), to_log_odds(later_risk), self._margin
            )
        )
        risks = planner.scorer.predict_row_risk(self._feature_row), idle_risk, plan_risk
        plan = planner.build_plan(remaining_plan, risks, is_robust, self._phrases)
        return replace(plan, kept=saved_plan.to_json(self._actions))

    def _simulate_history(self, remaining_plan: SavedPlan) -> History:
        """Return the history that results from completing `remaining_plan`."""
        elapsed_days = self._today - remaining_plan.as_of
        history = self._history
        if elapsed_days and remaining_plan.schedule[elapsed_days - 1]:
            # Today's step may extend a session that today's events began, so parse them together.
            added_events = self._actions.build_events(
                [remaining_plan.schedule[elapsed_days - 1]], self._today - 1
            )[1]
            history = self._activity_reader.event_reader.read_events(
                [*self._events, *added_events], self._today
            )[0]
        future_schedule = np.array(remaining_plan.schedule[elapsed_days:], np.intp)
        return History(
            np.append(history.days, self._today + 1 + np.flatnonzero(future_schedule)),
            np.vstack(
                [history.counts, self._actions.daily_counts[future_schedule[future_schedule > 0]]]
            ),
        )


def _materialize_events(events: Any) -> list[Mapping[str, Any]]:
    """Convert `events` to a list, because they are read twice.

    A non-iterable value is returned unchanged for the event reader to reject.
    """
    if hasattr(events, "to_dict"):
        return events.to_dict("records")
    return list(events) if hasattr(events, "__iter__") else events
