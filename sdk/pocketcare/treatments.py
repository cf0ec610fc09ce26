"""Rank a programme's treatments for one row, individually and in combination.

A treatment's `changes` are scored by the model, and the result is multiplied by the risk ratios,
which assumes independent effects.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from itertools import combinations
from typing import TYPE_CHECKING, NamedTuple

from .counterfactuals.results import WITHHELD_STATUS_BY_LEVEL, Treatment, Treatments
from .i18n.phrases import Phrases, to_sentence_case
from .inputs.expressions import NUMBER, TRUE, Expression
from .inputs.rows import Row
from .triage.assessor import Assessor

if TYPE_CHECKING:
    from .bundle.manifest import StoredTreatment

MAX_COMBINATIONS = 50


class _Candidate(NamedTuple):
    """Compatible treatments, and the new value of each column that they change."""

    treatments: tuple[StoredTreatment, ...]
    changes: dict[int, float]


class TreatmentRanker:
    def __init__(self, assessor: Assessor, stored_treatments: Sequence[StoredTreatment]) -> None:
        self._assessor = assessor
        self._inputs = assessor.encoder.inputs
        column_indexes = assessor.encoder.asked_indexes
        self._treatments = [
            (
                treatment,
                Expression(treatment["when"], self._inputs),
                {
                    column_indexes[name]: Expression(steps, self._inputs, NUMBER)
                    for name, steps in treatment["changes"].items()
                },
            )
            for treatment in stored_treatments
        ]

    def rank_treatments(self, row: Row, language: str) -> Treatments:
        prediction, _, unimputed_row = self._assessor.predictor.assess_row(row, language)
        phrases = self._assessor.get_phrases(language)
        caveat = phrases.say("treatment_caveat")
        if prediction.level in WITHHELD_STATUS_BY_LEVEL:
            return Treatments(
                WITHHELD_STATUS_BY_LEVEL[prediction.level],
                prediction.risk,
                (),
                caveat,
                prediction.warnings,
                prediction.dangers,
            )
        candidates = self._find_applicable_treatments(unimputed_row)
        risks = self._compute_risks(candidates, unimputed_row)
        single_options = [
            (risk, candidate)
            for risk, candidate in zip(risks, candidates, strict=True)
            if risk < prediction.risk - 1e-6
        ]
        ranked_options = sorted(
            single_options + self._find_combinations(single_options, unimputed_row),
            key=lambda pair: pair[0],
        )
        options = tuple(
            self._build_option(candidate, unimputed_row, prediction.risk, phrases)
            for _, candidate in ranked_options
        )
        return Treatments(
            "found" if options else "none", prediction.risk, options, caveat, prediction.warnings
        )

    def _find_applicable_treatments(self, unimputed_row: list[float]) -> list[_Candidate]:
        """Return the treatments whose condition is TRUE for `unimputed_row`.

        Skip a treatment if a missing value leaves its condition or its changes unknown.
        """
        candidates = []
        for treatment, condition, changes in self._treatments:
            new_values = {
                column: self._constrain_value(
                    column, unimputed_row[column], change.evaluate_row(unimputed_row)
                )
                for column, change in changes.items()
            }
            if condition.evaluate_row(unimputed_row) == TRUE and not any(
                math.isnan(new_value + unimputed_row[index])
                for index, new_value in new_values.items()
            ):
                candidates.append(_Candidate((treatment,), new_values))
        return candidates

    def _constrain_value(self, column_index: int, current_value: float, new_value: float) -> float:
        """Clamp `new_value` and round it to the field's resolution; return NaN if it is out of
        range.

        The result is no further outside the field's `safe` range (or else `seen`) than
        `current_value`.
        """
        field = self._inputs[column_index]
        if not field.values and math.isfinite(new_value + current_value):
            safe_min, safe_max = field.safe or field.seen
            new_value = min(
                max(new_value, min(safe_min, current_value)), max(safe_max, current_value)
            )
            if new_value == current_value:
                return current_value
        low, high = (0, len(field.values) - 1) if field.values else field.range
        if not low <= new_value <= high:
            return math.nan
        return min(
            max(round(round(new_value / field.resolution) * field.resolution, 10), low), high
        )

    def _find_combinations(
        self,
        single_options: list[tuple[float, _Candidate]],
        unimputed_row: list[float],
    ) -> list[tuple[float, _Candidate]]:
        """Return up to `MAX_COMBINATIONS` combinations of `single_options`, in ascending order of
        risk.

        Each has a lower risk than any of its treatments alone.
        """
        groups = [
            group
            for group_size in range(2, len(single_options) + 1)
            for group in combinations(single_options, group_size)
            if all(
                _are_treatments_compatible(
                    first_candidate.treatments[0], second_candidate.treatments[0]
                )
                for (_, first_candidate), (_, second_candidate) in combinations(group, 2)
            )
        ]
        candidates = [
            _Candidate(
                tuple(candidate.treatments[0] for _, candidate in group),
                {
                    column: new_value
                    for _, candidate in group
                    for column, new_value in candidate.changes.items()
                },
            )
            for group in groups
        ]
        scored_candidates = zip(
            self._compute_risks(candidates, unimputed_row),
            candidates,
            groups,
            strict=True,
        )
        improvements = [
            (risk, candidate)
            for risk, candidate, group in scored_candidates
            if risk < min(single_risk for single_risk, _ in group) - 1e-6
        ]
        return sorted(improvements, key=lambda pair: pair[0])[:MAX_COMBINATIONS]

    def _compute_risks(
        self, candidates: list[_Candidate], unimputed_row: list[float]
    ) -> list[float]:
        """Return the risk of each of `candidates`, or infinity if its changes are not permitted."""
        return [self._compute_risk(candidate, unimputed_row) for candidate in candidates]

    def _compute_risk(self, candidate: _Candidate, unimputed_row: list[float]) -> float:
        assessor = self._assessor
        changed_rows = assessor.encoder.apply_changes(unimputed_row, candidate.changes)
        if changed_rows is None or not assessor.permits_change(unimputed_row, changed_rows[1]):
            return math.inf
        risk = assessor.scorer.predict_row_risk(changed_rows[0][: assessor.predictor_count])
        return risk * _compute_risk_ratio(candidate)

    def _build_option(
        self,
        candidate: _Candidate,
        unimputed_row: list[float],
        current_risk: float,
        phrases: Phrases,
    ) -> Treatment:
        risk = self._compute_risk(candidate, unimputed_row)
        summary = phrases.say(
            "treatment_model" if candidate.changes else "treatment_trial",
            treatments=" + ".join(
                phrases.translated(treatment["label"]) for treatment in candidate.treatments
            ),
            before=phrases.percent(current_risk),
            after=phrases.percent(risk),
        )
        effective_changes = {
            column: new_value
            for column, new_value in candidate.changes.items()
            if new_value != unimputed_row[column]
        }
        lines = [
            to_sentence_case(phrases.change(self._inputs[index], unimputed_row[index], new_value))
            for index, new_value in effective_changes.items()
        ]
        sources = dict.fromkeys(
            phrases.translated(treatment["source"]) for treatment in candidate.treatments
        )
        lines += [phrases.say("treatment_source", source=source) for source in sources]
        changes = {
            self._inputs[index].name: self._inputs[index].decode_value(new_value)
            for index, new_value in effective_changes.items()
        }
        return Treatment(
            tuple(treatment["name"] for treatment in candidate.treatments),
            risk,
            changes,
            "\n".join([summary, *lines]),
        )


def _compute_risk_ratio(candidate: _Candidate) -> float:
    return math.prod(treatment["risk_ratio"] for treatment in candidate.treatments)


def _are_treatments_compatible(
    first_treatment: StoredTreatment, second_treatment: StoredTreatment
) -> bool:
    is_excluded = (
        first_treatment["name"] in second_treatment["excludes"]
        or second_treatment["name"] in first_treatment["excludes"]
    )
    return not is_excluded and not set(first_treatment["acts_on"]) & set(
        second_treatment["acts_on"]
    )
