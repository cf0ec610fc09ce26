"""Implement `Model.plan`: parse the events, optimize the schedules and format the plans."""

from __future__ import annotations

from collections.abc import Collection

from ..counterfactuals.counterfactual_generator import validate_request
from ..errors import Problem, check_choice
from ..events.reader import ActivityEncoder
from ..events.timestamps import to_date
from ..events.types import Day, Events
from ..i18n.phrases import Phrases
from ..inference.scorer import Scorer
from ..inputs.expressions import TRUE
from ..inputs.parsing import normalize_text
from ..inputs.rows import to_name_list
from .feasibility import FeasibilityModel
from .formatting import describe_plan
from .optimizer import PlanOptimizer
from .results import Plan, Plans
from .serialization import SavedPlan


class Planner:
    def __init__(
        self, scorer: Scorer, activity_reader: ActivityEncoder, feasibility_model: FeasibilityModel
    ) -> None:
        self.scorer = scorer
        self.activity_reader = activity_reader
        self.optimizer = PlanOptimizer(scorer, activity_reader, feasibility_model)
        self.actions = self.optimizer.actions
        self._normalized_kinds = [normalize_text(kind) for kind in self.actions.kinds]

    def generate_plans(
        self,
        events: Events,
        as_of: Day,
        max_plan_count: int,
        margin: float,
        locked_kinds: Collection[str],
        phrases: Phrases,
    ) -> Plans:
        validate_request(max_plan_count, margin)
        locked_mask = self.encode_locked_mask(locked_kinds)
        history, day, warnings = self.activity_reader.read_history(events, as_of)
        feature_row = self.activity_reader.compute_feature_values(history, day)
        current_risk = self.scorer.predict_row_risk(feature_row)
        status, idle_risk, choices, warning_codes = self.optimizer.optimize_schedules(
            history, day, feature_row, max_plan_count, margin, locked_mask
        )
        options = tuple(
            self.build_plan(
                SavedPlan(day, choice.schedule),
                (current_risk, idle_risk, choice.risk),
                choice.robust,
                phrases,
            )
            for choice in choices
        )
        return Plans(
            status,
            idle_risk,
            to_date(day + self.activity_reader.plan_days),
            options,
            phrases.say("plan_caveat"),
            self.collect_warnings(warnings, feature_row, warning_codes, phrases),
            current_risk,
        )

    def encode_locked_mask(self, locked_kinds: Collection[str]) -> int:
        normalized_names = {normalize_text(name) for name in to_name_list(locked_kinds)}
        for name in normalized_names:
            check_choice("action", name, self._normalized_kinds)
        return sum(
            1 << index
            for index, kind in enumerate(self._normalized_kinds)
            if kind in normalized_names
        )

    def collect_warnings(
        self,
        event_warnings: tuple[Problem, ...],
        feature_row: list[float],
        warning_codes: tuple[str, ...],
        phrases: Phrases,
    ) -> tuple[Problem, ...]:
        """Return the localized `event_warnings`, history warnings and plan `warning_codes`.

        The history warnings are derived from `feature_row`.
        """
        history_warnings = [
            warning
            for guard, warning in self.activity_reader.guards
            if guard.evaluate_row(feature_row) == TRUE
        ]
        problems = map(phrases.problem, [*event_warnings, *history_warnings])
        return (*problems, *(Problem(None, key, phrases.say(key)) for key in warning_codes))

    def build_plan(
        self,
        saved_plan: SavedPlan,
        risks: tuple[float, float, float],
        is_robust: bool,
        phrases: Phrases,
    ) -> Plan:
        """Build a `Plan`. `risks` is (current risk, risk with no activity, risk after the plan)."""
        as_of, schedule = saved_plan
        steps, events = self.actions.build_events(schedule, as_of)
        kinds_by_day = [*map(self.actions.decode_kinds, schedule)]
        is_high = risks[2] >= self.scorer.threshold
        return Plan(
            events,
            to_date(as_of + len(schedule)),
            risks[2],
            is_robust,
            float(sum(self.activity_reader.actions[step["kind"]]["cost"] for step in steps)),
            describe_plan(phrases, kinds_by_day, as_of, *risks, is_high),
            steps,
            saved_plan.to_json(self.actions),
        )
