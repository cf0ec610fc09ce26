"""Compile the clinical rules of a spec, and format their messages: danger signs, checks and bands."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from typing import TYPE_CHECKING

from ..core.bounds import is_bound
from ..errors import Problem
from ..inference.heads import Band
from ..inputs.expressions import FALSE, TRUE, Expression
from ..inputs.fields import Field
from ..inputs.problems import make_problem

if TYPE_CHECKING:
    from ..bundle.manifest import TriageConfig
    from ..i18n.phrases import Phrases
    from ..inputs.derivation import Derivation
    from ..inputs.rows import RowEncoder


class ClinicalRules:
    """Compiled rules over encoded rows with NaN for missing values."""

    def __init__(
        self,
        input_fields: tuple[Field, ...],
        triage_config: TriageConfig,
        derivation: Derivation | None = None,
    ) -> None:
        self._resolve_sources: Callable[[list[int]], list[int]] = (
            derivation.resolve_sources if derivation else list
        )
        self._inputs = input_fields
        self._sign_configs = triage_config.get("danger", [])
        self._check_configs = triage_config.get("checks", [])
        self._bands = triage_config.get("bands", [])
        self.danger_signs = [Expression(rule["steps"], input_fields) for rule in self._sign_configs]
        self.checks = [Expression(rule["steps"], input_fields) for rule in self._check_configs]
        self.band_starts = [band["start"] for band in self._bands]
        self.columns = {
            column for rule in self.danger_signs + self.checks for column in rule.columns
        }
        self.danger_sign_inputs = {
            input_fields[column].name
            for sign in self.danger_signs
            for column in self._resolve_sources(sign.columns)
        }

    def find_danger_signs(self, partial_row: list[float]) -> list[int]:
        """Return the indexes of the danger signs that apply to `partial_row`, which may be invalid."""
        return _find_rules(self.danger_signs, partial_row, TRUE)

    def find_failed_checks(self, partial_row: list[float]) -> list[int]:
        return _find_rules(self.checks, partial_row, FALSE)

    def format_danger_signs(self, sign_indexes: Iterable[int], phrases: Phrases) -> tuple[str, ...]:
        texts = [phrases.translated(self._sign_configs[index]["say"]) for index in sign_indexes]
        return tuple(dict.fromkeys(texts))

    def format_failed_checks(self, check_indexes: Iterable[int], phrases: Phrases) -> list[Problem]:
        return [
            Problem(
                next(
                    (
                        self._inputs[column].name
                        for column in self._resolve_sources(self.checks[index].columns)
                    ),
                    None,
                ),
                "failed_check",
                phrases.translated(self._check_configs[index]["say"]),
            )
            for index in check_indexes
        ]

    def describe_unknown_signs(
        self, sign_indexes: Iterable[int], unimputed_row: list[float], encoder: RowEncoder
    ) -> list[Problem]:
        """Return a warning for each asked input that leaves one of `sign_indexes` unknown."""
        columns = []
        for sign in map(self.danger_signs.__getitem__, sign_indexes):
            sources = encoder.resolve_sources(sign.columns)
            # With no blank or bound, the expression is undefined, as in a division by zero.
            columns += (
                encoder.find_blank_sources(sign.columns, unimputed_row)
                or [column for column in sources if is_bound(unimputed_row[column])]
                or sources
            )
        fields = [self._inputs[column] for column in dict.fromkeys(columns)]
        return [make_problem("danger_unknown", field.name, field=field) for field in fields]

    def list_bands(self, phrases: Phrases) -> list[Band | None]:
        """Return the bands indexed by how many of `band_starts` a risk reaches; 0 gives None."""
        translate = phrases.translated
        return [
            None,
            *(Band(translate(band["label"]), translate(band["say"])) for band in self._bands),
        ]


def _find_rules(rules: list[Expression], row: list[float], truth: float) -> list[int]:
    return [index for index, rule in enumerate(rules) if rule.evaluate_row(row) == truth]
