"""Configure the triage decision for a bundle, and turn its findings into messages."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping
from math import isinf, isnan, nan
from typing import TYPE_CHECKING, Any

from ..bundle.arrays import ArrayMapping
from ..core.bounds import is_bound
from ..core.predictor import RowPredictor
from ..core.triage import LEVELS, TriageKernel
from ..errors import InputError, Problem
from ..inference.heads import Band, Prediction
from ..inference.scorer import Scorer
from ..inputs.fields import Answer, Field
from ..inputs.problems import make_problem
from ..inputs.rows import Row
from .missing_values import find_median_risk_value
from .out_of_distribution import OutOfDistributionDetector, make_default_ood_config
from .rules import ClinicalRules

if TYPE_CHECKING:
    import numpy as np

    from ..bundle.manifest import TriageConfig
    from ..i18n.phrases import Phrases

# The (kind, index) pairs that `TriageKernel` reports for a row.
Findings = list[tuple[str, int]]


class Assessor(TriageKernel):
    """Combine a scorer's risk with clinical rules into a triage level.

    `encoder` encodes the scorer's fields followed by the fields that only rules and formulas use,
    and computes the derived ones. `predictor` assesses single rows.
    """

    def __init__(
        self,
        scorer: Scorer,
        triage_config: TriageConfig,
        summaries: ArrayMapping,
        get_phrases: Callable[[str], Phrases],
        is_stopped: bool = False,
    ) -> None:
        """Compile the rules in `triage_config` for `scorer`.

        `summaries` has the arrays of `TrainingSummaries`. `get_phrases` is called only if a message
        is needed. `is_stopped` means that the model failed validation, so no level is "low".
        """
        self.scorer = scorer
        self.get_phrases = get_phrases
        self.predictor_count = len(scorer.encoder.inputs)
        questions = tuple(map(Field.from_json, triage_config.get("questions", ())))
        self.encoder = scorer.encoder
        inputs = self.encoder.inputs + questions
        derivation = None
        if "derived" in triage_config:
            from ..inputs.derivation import Derivation

            derivation = Derivation(inputs, triage_config["derived"])
        self.rules = ClinicalRules(inputs, triage_config, derivation)
        if questions or derivation or self.rules.danger_sign_inputs:
            self.encoder = self.encoder.extend_for_rules(
                questions, self.rules.danger_sign_inputs, derivation
            )
        ood_config = triage_config.get("familiar") or make_default_ood_config(scorer.encoder.inputs)
        self.ood_detector = OutOfDistributionDetector(scorer.encoder, ood_config, scorer.threshold)
        self._config = triage_config
        self._ood_config = ood_config
        self._summaries = summaries
        self.is_stopped = is_stopped
        self._warning_source = scorer.encoder.warning_source
        self._guards = self._warning_source.guards if self._warning_source else []
        self._bands_by_language: dict[str, list[Band | None]] = {}
        super().__init__(
            self.encoder,
            scorer.kernel,
            self.ood_detector,
            self.rules.danger_signs,
            self.rules.checks,
            [guard for guard, _ in self._guards],
            self.rules.band_starts,
            is_stopped,
        )
        self.predictor = RowPredictor(
            self, Prediction, scorer.head, scorer.compute_row_interval, bool(self._warning_source)
        )

    def __reduce__(self) -> tuple[Any, ...]:
        return Assessor, (
            self.scorer,
            self._config,
            self._summaries,
            self.get_phrases,
            self.is_stopped,
        )

    def find_typical_value(self, column_index: int) -> float:
        return find_median_risk_value(self.scorer, self._summaries, column_index)

    def get_bands(self, language: str) -> list[Band | None]:
        if language not in self._bands_by_language:
            self._bands_by_language[language] = self.rules.list_bands(self.get_phrases(language))
        return self._bands_by_language[language]

    def find_danger_signs(self, row: Row, language: str) -> tuple[str, ...]:
        sign_indexes = self.rules.find_danger_signs(self.encoder.encode_row_leniently(row))
        return self.rules.format_danger_signs(sign_indexes, self.get_phrases(language))

    def find_unsure_rows(self, x: np.ndarray) -> np.ndarray:
        """Return a mask of the rows of `x` [rows, predictors] that are "unsure" without the rules."""
        config: TriageConfig = {"familiar": self._ood_config}
        assessor = Assessor(self.scorer, config, self._summaries, self.get_phrases, self.is_stopped)
        return assessor.assess_batch(x)["level"] == LEVELS.index("unsure")

    def check_changed_row(
        self, unimputed_row: list[float], changes: Mapping[str, Answer], language: str
    ) -> tuple[Problem, ...]:
        """Return the warnings of `unimputed_row` after `changes`, if its level is then "unsure"."""
        changed_row = unimputed_row.copy()
        for name, answer in changes.items():
            column = self.encoder.column_indexes[name]
            changed_row[column] = self.encoder.field_encoders[column].encode_value(answer)
        if self.encoder.derivation:
            changed_row = self.encoder.derivation.derive_row(changed_row, True)
        level, findings = self.predictor.assess_encoded_row(changed_row)
        return (
            self.format_findings(findings, changed_row, {}, language)[0]
            if level == "unsure"
            else ()
        )

    def format_findings(
        self, findings: Findings, unimputed_row: list[float], row: Row, language: str
    ) -> tuple[tuple[Problem, ...], tuple[str, ...]]:
        """Return the translated warnings and danger signs of an accepted `row`."""
        row_warnings = self._warning_source.get_event_warnings(row) if self._warning_source else ()
        if not (findings or row_warnings):
            return (), ()
        phrases = self.get_phrases(language)
        ood_warnings = []
        indexes_by_kind: dict[str, list[int]] = {}
        for kind, index in findings:
            if kind in ("unusual_order", "outlier", "rare_value"):
                ood_warnings += self._describe_ood_finding(kind, index, unimputed_row, phrases)
            else:
                indexes_by_kind.setdefault(kind, []).append(index)
        if not (indexes_by_kind or row_warnings):
            return tuple(dict.fromkeys(ood_warnings)), ()
        warnings = list(row_warnings)
        if "unknown_sign" in indexes_by_kind:
            warnings += self.rules.describe_unknown_signs(
                indexes_by_kind["unknown_sign"], unimputed_row, self.encoder
            )
        if "blank_hides_risk" in indexes_by_kind:
            warnings += self._describe_blanks(
                "blank_hides_risk", range(self.predictor_count), unimputed_row
            )
        for column in self.encoder.resolve_sources(indexes_by_kind.get("open_bound", ())):
            if is_bound(unimputed_row[column]):
                field = self.encoder.inputs[column]
                bound = phrases.value(field, unimputed_row[column])
                warnings.append(
                    make_problem("bound_hides_risk", field.name, field=field, bound=bound)
                )
        if "failed_tests" in indexes_by_kind:
            warnings.append(make_problem("failed_tests", None))
        for index in indexes_by_kind.get("guard", ()):
            warnings.append(self._guards[index][1])
        sign_indexes = indexes_by_kind.get("danger_sign")
        dangers = self.rules.format_danger_signs(sign_indexes, phrases) if sign_indexes else ()
        return (*dict.fromkeys(ood_warnings), *map(phrases.problem, warnings)), dangers

    def _describe_ood_finding(
        self, kind: str, index: int, unimputed_row: list[float], phrases: Phrases
    ) -> list[Problem]:
        is_blank = kind != "unusual_order" and isnan(unimputed_row[index])
        if is_blank and self.encoder.inputs[index].derived:
            problems = self._describe_blanks("blank_fallback", [index], unimputed_row)
            return list(map(phrases.problem, problems))
        return [self.ood_detector.describe_finding(kind, index, unimputed_row, phrases)]

    def _describe_blanks(
        self, message_key: str, columns: Iterable[int], unimputed_row: list[float]
    ) -> list[Problem]:
        """Return the warning `message_key` for each asked field that leaves one of `columns` blank."""
        inputs = self.encoder.inputs
        return [
            make_problem(message_key, inputs[column].name, field=inputs[column])
            for column in self.encoder.find_blank_sources(columns, unimputed_row)
        ]

    def build_input_error(self, row: Row, findings: Findings | None, language: str) -> InputError:
        """Build the InputError for a refused `row`, with any danger signs that still apply.

        `findings` is None if the row could not be encoded.
        """
        phrases = self.get_phrases(language)
        problems = self.encoder.list_problems(row) if findings is None else []
        if findings and ("undefined_risk", 0) in findings:
            problems.append(make_problem("no_risk", None))
        unimputed_row = self.encoder.encode_row_leniently(row)
        # A problem with a derived value names answers that are valid in themselves.
        derived_problems = [p for p in problems if "derived" in getattr(p, "params", ())]
        problem_fields = {problem.field for problem in problems if problem not in derived_problems}
        # Mask rejected answers so that a check does not report the same error again.
        masked_row = [
            nan if name in problem_fields else value
            for name, value in zip(self.encoder.column_indexes, unimputed_row, strict=True)
        ]
        if derivation := self.encoder.derivation:
            masked_row = [nan if isinf(v) else v for v in derivation.derive_row(masked_row, True)]
        translated_problems = [
            *map(phrases.problem, problems),
            *self.rules.format_failed_checks(self.rules.find_failed_checks(masked_row), phrases),
        ]
        dangers = self.rules.format_danger_signs(
            self.rules.find_danger_signs(unimputed_row), phrases
        )
        unparsed_fields = {problem.field for problem in problems if problem.code != "required"}
        # Signs were evaluated without a valid derived value, so its sources count as unreadable.
        invalid_sources = {problem.field for problem in derived_problems}
        translated_problems += [
            phrases.problem(make_problem("danger_unknown", field.name, field=field))
            for field, value in zip(self.encoder.inputs, unimputed_row, strict=True)
            if not dangers
            and (isnan(value) or field.name in invalid_sources)
            and field.name in unparsed_fields & self.rules.danger_sign_inputs
        ]
        return InputError(translated_problems, dangers=dangers)
