"""Turn one row of raw answers into a result, calling Python only to format findings."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from cython import address, bint, cast, p_char
from cython.cimports.cpython.bytes import PyBytes_FromStringAndSize
from cython.cimports.pocketcare.core.findings import list_findings
from cython.cimports.pocketcare.core.memory import list_doubles, read_numbers
from cython.cimports.pocketcare.core.structs import Level
from cython.cimports.pocketcare.core.triage import TriageKernel, Workspace

from .triage import LEVELS

_create_tuple = tuple.__new__


class RowPredictor:
    """Build a `prediction_type` from the decision of `triage`.

    `triage` also has the methods that depend on the language: `format_findings`, `get_bands` and
    `build_input_error`. `head` has `classes`, `times` and, for survival, `build_curve`. A result
    computes its interval lazily, with `compute_interval`.
    """

    _triage: TriageKernel
    _prediction_type: Any
    _classes: tuple[str, ...]
    _build_curve: Any
    _compute_interval: Any
    _has_row_warnings: bint
    # Taken while in use, so that another thread creates its own.
    _idle_workspace: Workspace | None

    def __init__(
        self,
        triage: TriageKernel,
        prediction_type: type,
        head: Any,
        compute_interval: Any,
        has_row_warnings: bint,
    ) -> None:
        self._triage = triage
        self._prediction_type = prediction_type
        self._classes = head.classes
        self._build_curve = head.build_curve if head.times else None
        if not head.times and len(self._classes) != triage._scorer.head.output_count:
            raise ValueError("expected one class per output")
        self._compute_interval = compute_interval
        self._has_row_warnings = has_row_warnings

    def predict_row(self, row: Any, language: str) -> Any:
        """Return the prediction for the raw answers in `row`, or raise InputError."""
        workspace = self._take_workspace()
        prediction = self._predict(workspace, row, language)
        self._idle_workspace = workspace
        return prediction

    def assess_row(self, row: Any, language: str) -> tuple[Any, list[float], list[float]]:
        """Return the prediction for `row`, and the row encoded with and without imputation."""
        workspace = self._take_workspace()
        column_count = self._triage._encoder.column_count
        result = (
            self._predict(workspace, row, language),
            list_doubles(workspace.imputed, column_count),
            list_doubles(workspace.unimputed, column_count),
        )
        self._idle_workspace = workspace
        return result

    def assess_encoded_row(
        self, unimputed_row: Sequence[float]
    ) -> tuple[str, list[tuple[str, int]]]:
        """Return the level of the valid `unimputed_row`, and its findings."""
        workspace = self._take_workspace()
        read_numbers(unimputed_row, self._triage._encoder.column_count, workspace.unimputed)
        self._triage.assess_block(workspace, 1)
        result = (
            LEVELS[workspace.decisions.level],
            list_findings(address(workspace.decisions.findings)),
        )
        self._idle_workspace = workspace
        return result

    def _take_workspace(self) -> Workspace:
        workspace = self._idle_workspace
        self._idle_workspace = None
        return Workspace(self._triage, 1) if workspace is None else workspace

    def _predict(self, workspace: Workspace, row: Any, language: str) -> Any:
        triage = self._triage
        formatter: Any = cast(object, triage)
        if not triage._encoder.encode_into(row, workspace.unimputed):
            raise formatter.build_input_error(row, None, language)
        triage.assess_block(workspace, 1)
        decision = workspace.decisions
        column_count = triage._encoder.column_count
        warnings = ()
        dangers = ()
        if decision.is_refused:
            findings = list_findings(address(decision.findings))
            raise formatter.build_input_error(row, findings, language)
        if decision.findings.count or self._has_row_warnings:
            warnings, dangers = formatter.format_findings(
                list_findings(address(decision.findings)),
                list_doubles(workspace.unimputed, column_count) if decision.findings.count else [],
                row,
                language,
            )
        outputs = workspace.buffers.outputs
        risk = decision.risk
        curve = None
        if self._build_curve is None:
            probabilities = {}
            for index in range(len(self._classes)):
                probabilities[self._classes[index]] = outputs[index]
        else:
            curve = self._build_curve(list_doubles(outputs, triage._scorer.head.output_count))
            probabilities = {self._classes[0]: 1 - risk, self._classes[1]: risk}
        fields = (
            risk,
            cast(bint, decision.level >= Level.HIGH),
            probabilities,
            curve,
            warnings,
            LEVELS[decision.level],
            dangers,
            formatter.get_bands(language)[decision.band] if decision.band else None,
        )
        prediction = _create_tuple(self._prediction_type, fields)
        prediction._interval_inputs = (
            self._compute_interval,
            PyBytes_FromStringAndSize(cast(p_char, workspace.imputed), 8 * column_count),
        )
        if triage._encoder._derivation is not None:
            prediction.derived = formatter.encoder.decode_derived_values(
                list_doubles(workspace.unimputed, column_count)
            )
        return prediction
