"""Implement `Model.advise`: select a method, run it, and rank its options."""

from __future__ import annotations

import math
from collections.abc import Collection
from dataclasses import replace
from functools import cached_property, lru_cache
from numbers import Integral, Real
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from ..bundle.archive import TrainingSummaries
from ..core.local_search import SCORE_TOLERANCE
from ..core.problem import SearchProblem
from ..errors import check_choice, make_input_error
from ..i18n.phrases import Phrases
from ..inference.scorer import Scorer
from ..inputs.rows import Row
from ..triage.assessor import Assessor
from .action_space import ActionSpace
from .constraints import compile_violation
from .distance import Distance
from .first_steps import FirstStep, FirstStepPlanner, apply_first_steps
from .options import build_option
from .pce import PrototypeRanking
from .results import WITHHELD_STATUS_BY_LEVEL, Advice, Option
from .solver import Solver, State

if TYPE_CHECKING:
    from ..bundle.manifest import AdviceLimits
    from ..inference.generator import Generator
    from .derived_search import AnswerScorer

METHODS = ("best", "pce", "gan")
MAX_OPTIONS = 50
_SEARCH_SPACE_CACHE_SIZE = 6
# Minimum risk reduction, in log-odds, that justifies a change.
MIN_IMPROVEMENT = 0.02
_MOVE_SCALES = np.array([0.5, 0.75, 1, 1.5, 2.5])
_STATUS_ORDER = ("none", "partial", "found")


class _Request(NamedTuple):
    """The parameters of one advice request.

    `input_row` has the columns that the search scores. `unimputed_row` covers every question and
    has NaN for missing values.
    """

    input_row: list[float]
    unimputed_row: list[float]
    risk: float
    method: str
    max_options: int
    margin: float
    locked_field_names: frozenset[str]
    max_changes: int
    phrases: Phrases


class _SearchResult(NamedTuple):
    status: str
    options: list[Option]
    proved: bool
    rejected_by_guide: bool


def find_low_risk_prototypes(scorer: Scorer, prototypes: np.ndarray) -> np.ndarray:
    """Return the indexes of the `prototypes` that are valid targets for advice."""
    outputs = scorer.predict_outputs(prototypes).tolist()
    return np.flatnonzero(list(map(scorer.head.is_desired_outcome, outputs)))


class _SearchSpace:
    """An action space, with its first steps and the solvers that no thread is using."""

    def __init__(self, actions: ActionSpace) -> None:
        self.actions = actions
        self.first_step_planner = FirstStepPlanner(actions.fields, actions.columns)
        self.idle_solvers: list[Solver] = []


class CounterfactualGenerator:
    """Generate counterfactuals by search, prototype guidance (PCE) or a CounteRGAN generator."""

    def __init__(
        self,
        assessor: Assessor,
        limits: AdviceLimits,
        summaries: TrainingSummaries,
        generator: Generator | None,
    ) -> None:
        scorer = self._scorer = assessor.scorer
        self._assessor = assessor
        encoder = assessor.encoder
        # If derived values follow a change, the search scores answers instead of model inputs.
        self._answer_scorer: AnswerScorer | None = None
        if any(encoder.inputs[column].change for column in encoder.source_columns):
            from . import derived_search

            self._answer_scorer = derived_search.AnswerScorer(assessor)
        self._search_scorer = self._answer_scorer or scorer
        self._inputs = self._search_scorer.encoder.inputs
        self._generator = generator
        self._limits = limits
        self._quartiles = summaries.quartiles
        self._violations = [compile_violation(rule, self._inputs) for rule in limits["rules"]]
        self._threshold_log_odds = scorer.head.threshold_log_odds
        actionable_columns = {column for column, field in enumerate(self._inputs) if field.change}
        self._ordered_columns = {
            column for *pair, _ in assessor.ood_detector.order_constraints for column in pair
        }
        self._affects_clinical_rules = bool(
            self._answer_scorer
            or actionable_columns & (assessor.rules.columns | self._ordered_columns)
        )
        self._constrained_columns = assessor.rules.columns.union(
            encoder.source_columns, *(violation.columns for violation in self._violations)
        )
        self._get_search_space = lru_cache(_SEARCH_SPACE_CACHE_SIZE)(self._build_search_space)
        # For trees, an action space has only the values adjacent to a split threshold. Ordering
        # constraints rarely need others, so a full-resolution one is used only after a constraint
        # has rejected a state.
        self._has_fine_space = any(
            self._search_scorer.device_model.get_split_thresholds(column) is not None
            for column in actionable_columns & self._ordered_columns - self._constrained_columns
        )
        self.low_risk_indexes = find_low_risk_prototypes(scorer, summaries.prototypes).tolist()
        self._prototypes = summaries.prototypes[self.low_risk_indexes]
        self._distance = Distance(scorer.fields)

    @cached_property
    def _ranking(self) -> PrototypeRanking:
        return PrototypeRanking(self._distance, self._prototypes, self._quartiles)

    def _build_search_space(
        self, locked_field_names: frozenset[str], is_fine: bool
    ) -> _SearchSpace:
        columns = self._constrained_columns | (self._ordered_columns if is_fine else set())
        return _SearchSpace(ActionSpace(self._search_scorer, columns, locked_field_names))

    def _take_solver(self, space: _SearchSpace) -> Solver:
        """Remove and return an idle solver of `space`, or create one."""
        try:
            return space.idle_solvers.pop()
        except IndexError:
            problem = SearchProblem(
                space.actions.create_variants(),
                self._assessor if self._affects_clinical_rules else None,
                self._violations,
                self._distance,
                self._prototypes,
                self._limits["radius"],
                self._answer_scorer is not None,
            )
            return Solver(problem, self._scorer.head, space.actions.has_fine_moves)

    def generate_advice(
        self,
        row: Row,
        language: str,
        k: int,
        margin: float,
        method: str = "best",
        locked: Collection[str] = (),
        max_changes: int | None = None,
        guided: bool = True,
    ) -> Advice:
        check_choice("method", method, METHODS)
        if method == "gan" and self._generator is None:
            raise make_input_error(
                "argument", "this bundle has no generator: set generator = true in its spec"
            )
        validate_request(k, margin, max_changes)
        locked = self._resolve_locked_names(locked)
        prediction, values, unimputed_row = self._assessor.predictor.assess_row(row, language)
        phrases = self._assessor.get_phrases(language)
        warnings = prediction.warnings
        caveat = phrases.say("caveat")
        if prediction.level != "high":
            status = WITHHELD_STATUS_BY_LEVEL.get(prediction.level, "not_needed")
            return Advice(status, prediction.risk, (), False, caveat, warnings, prediction.dangers)
        if not self._get_search_space(locked, False).actions.fields:
            return Advice("none", prediction.risk, (), True, caveat, warnings)
        # Without a limit, a field may change twice: in a first step, and in the search.
        change_limit = min(
            filter(None, (max_changes, self._limits["max_changes"], 2 * len(self._inputs)))
        )
        input_row = unimputed_row if self._answer_scorer else values[: len(self._inputs)]
        request = _Request(
            input_row,
            unimputed_row,
            prediction.risk,
            method,
            k,
            margin,
            locked,
            change_limit,
            phrases,
        )
        result = self._search_options(request, guided)
        # Prototype guidance only selects among options. It must not turn "found" or "partial" into
        # a worse status.
        if result.status != "found" and result.rejected_by_guide and method == "best":
            unguided_result = self._search_options(request, is_guided=False)
            result = max(
                result, unguided_result, key=lambda candidate: _STATUS_ORDER.index(candidate.status)
            )
        options = result.options
        for index, option in enumerate(options if result.status == "found" else ()):
            ood_warnings = self._assessor.check_changed_row(unimputed_row, option.changes, language)
            if ood_warnings:
                warnings = tuple(dict.fromkeys(warnings + ood_warnings))
                text = option.text + "\n" + phrases.say("unsure_after")
                options[index] = replace(option, text=text)
        return Advice(
            result.status, prediction.risk, tuple(options), result.proved, caveat, warnings
        )

    def _resolve_locked_names(self, locked: Collection[str]) -> frozenset[str]:
        """Return the field names in `locked`, and the sources of those that are derived."""
        encoder = self._assessor.encoder
        if encoder.derivation is None:
            return self._scorer.encoder.resolve_field_names(locked)
        names = encoder.resolve_field_names(locked)
        columns = [encoder.column_indexes[name] for name in encoder.list_columns(names)]
        return names | {encoder.inputs[column].name for column in encoder.resolve_sources(columns)}

    def _search_options(
        self, request: _Request, is_guided: bool, is_fine: bool = False
    ) -> _SearchResult:
        space = self._get_search_space(request.locked_field_names, is_fine)
        solver = self._take_solver(space)
        problem = solver.problem
        first_steps = space.first_step_planner.find_steps(request.unimputed_row)
        frozen_columns = _start_problem(problem, request, first_steps, is_guided)
        target_score = self._threshold_log_odds - request.margin - SCORE_TOLERANCE
        is_infeasible = False
        optimal_state = None
        if request.method == "best":
            states, is_proved, is_at_target = self._find_min_cost_states(
                solver, target_score, request.max_options
            )
            if problem.rejected_by_constraint and self._has_fine_space and not is_fine:
                space.idle_solvers.append(solver)
                return self._search_options(request, is_guided, is_fine=True)
            # With first steps, the search does not cover states that omit them.
            is_complete = space.actions.is_complete and not problem.has_subresolution_move
            if is_proved and is_complete and not first_steps:
                is_infeasible = not is_at_target
                optimal_state = states[0] if is_at_target else None
            if problem.rejected_by_guide:
                states = list(dict.fromkeys(map(solver.prune_ineffective_changes, states)))
        else:
            columns = set(space.actions.columns).difference(frozen_columns)
            states = self._project_proposals(solver, request, columns, target_score)
        # If the search adds nothing, the first steps alone are an option.
        options = self._build_options(
            problem, request, states or [solver.noop_state], optimal_state
        )
        successful_options = [option for option, is_desired in options if is_desired]
        selected_options = successful_options or [option for option, _ in options]
        selected_options = [
            option for option in selected_options if option.robust
        ] or selected_options
        if request.method == "best":
            selected_options.sort(key=lambda option: option.cost)
        status = "found" if successful_options else "partial" if selected_options else "none"
        result = _SearchResult(
            status,
            selected_options[: request.max_options],
            is_infeasible,
            problem.rejected_by_guide,
        )
        space.idle_solvers.append(solver)
        return result

    def _find_min_cost_states(
        self, solver: Solver, target_score: float, max_options: int
    ) -> tuple[list[State], bool, bool]:
        """Search for up to `max_options` minimum-cost states that score below `target_score`.

        Return the states, whether the search for that target was exhaustive, and whether they
        reach it. If none does, they score slightly above the lowest that was found.
        """
        search = solver.search
        search.reset_lowest_state()
        start_score = search.lowest_score
        if start_score < target_score:
            return [solver.noop_state], False, True
        states, is_proved = solver.find_options(target_score, max_options)
        if states:
            return states, is_proved, True
        max_score = self._threshold_log_odds - SCORE_TOLERANCE
        if not search.lowest_score < max_score:
            max_score = start_score - MIN_IMPROVEMENT
        target_score = min(search.lowest_score + MIN_IMPROVEMENT, max_score)
        if search.lowest_score < target_score:
            states, _ = solver.find_options(target_score, max_options)
        return states, is_proved, False

    def _project_proposals(
        self, solver: Solver, request: _Request, free_columns: set[int], target_score: float
    ) -> list[State]:
        """Project the proposals of `request.method` onto feasible states.

        Return the states that score below `target_score`, else those below the risk threshold, else
        those that improve the score by over `MIN_IMPROVEMENT`.
        """
        problem = solver.problem
        start_row = np.array(problem.to_row(solver.noop_state))
        model_input = start_row[: self._assessor.predictor_count]
        if self._answer_scorer:
            encoder = self._assessor.encoder
            columns = start_row[:, None].copy()
            encoder.derive_columns(columns)
            model_input = encoder.impute_rows(columns.T)[0, : len(model_input)]
        if request.method == "gan" and self._generator:
            move = self._generator(model_input[None]) - model_input
            # Rounding degrades the proposal, so also try longer and shorter moves in the same direction.
            proposals = model_input + _MOVE_SCALES[:, None] * move
        else:
            resolve_sources = self._assessor.encoder.resolve_sources
            is_fixed = [
                free_columns.isdisjoint(resolve_sources([column]))
                or math.isnan(request.unimputed_row[column])
                for column in range(len(model_input))
            ]
            proposals = self._prototypes[
                self._ranking.rank_prototypes(model_input, np.array(is_fixed))
            ]
        if self._answer_scorer:
            proposals = self._answer_scorer.extend_proposals(proposals, start_row, free_columns)
        states = dict.fromkeys(map(problem.project_row, proposals.tolist()))
        scores = {
            state: problem.score_state(state) for state in filter(problem.permits_state, states)
        }
        for bound in (target_score, self._threshold_log_odds - SCORE_TOLERANCE):
            if low_states := [state for state, score in scores.items() if score < bound]:
                return low_states[: 1 if request.method == "gan" else None]
        bound = problem.score_state(solver.noop_state) - MIN_IMPROVEMENT
        return [state for state in sorted(scores, key=scores.__getitem__) if scores[state] < bound]

    def _build_options(
        self,
        problem: SearchProblem,
        request: _Request,
        states: list[State],
        optimal_state: State | None,
    ) -> list[tuple[Option, bool]]:
        """Return (option, whether it has the desired outcome) for each of `states` that lowers the risk."""
        options = []
        for state in states:
            row = problem.to_row(state)
            nearest = problem.find_nearest_prototype(row)
            prototype = None if nearest is None else self.low_risk_indexes[nearest]
            new_values = {
                column: value
                for column, value in enumerate(row)
                if value != request.input_row[column] and not math.isnan(value)
            }
            options.append(
                build_option(
                    self._assessor,
                    request.unimputed_row,
                    request.risk,
                    new_values,
                    request.margin,
                    request.phrases,
                    prototype,
                    state == optimal_state,
                )
            )
        return list(filter(None, options))


def _start_problem(
    problem: SearchProblem, request: _Request, first_steps: list[FirstStep], is_guided: bool
) -> list[int]:
    """Start `problem` after the permitted `first_steps`; return the columns that cannot move further."""
    problem.set_input(request.input_row, request.unimputed_row)
    start_row = request.input_row
    if first_steps:
        start_row, first_steps = apply_first_steps(
            start_row, first_steps[: request.max_changes], problem.permits_row
        )
    frozen_columns = [step.column for step in first_steps if step.uses_max_move]
    problem.set_start(start_row, frozen_columns, request.max_changes - len(first_steps), is_guided)
    return frozen_columns


def validate_request(k: object, margin: object, max_changes: object = None) -> None:
    if not (isinstance(k, int | Integral) and 1 <= int(k) <= MAX_OPTIONS):
        raise make_input_error(
            "argument", f"k must be a whole number from 1 to {MAX_OPTIONS}, not {k!r}"
        )
    if not (isinstance(margin, float | Real) and float(margin) >= 0):
        raise make_input_error("argument", f"margin must be a number, 0 or more, not {margin!r}")
    if max_changes is not None and not (isinstance(max_changes, Integral) and int(max_changes) > 0):
        raise make_input_error("argument", f"max_changes must be 1 or more, not {max_changes!r}")
