"""Decide the triage level of each row in a block: the one implementation, for `predict` too."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import cython
from cython import Py_ssize_t, address, bint, cast, p_double, p_int, p_uchar, pointer
from cython.cimports.libc.math import NAN, isnan
from cython.cimports.libc.string import memcpy
from cython.cimports.pocketcare.core.bound_screen import BoundScreen
from cython.cimports.pocketcare.core.expressions import Program, ProgramList
from cython.cimports.pocketcare.core.findings import add_finding
from cython.cimports.pocketcare.core.memory import Arena, create_array, load_block
from cython.cimports.pocketcare.core.out_of_distribution import OodKernel
from cython.cimports.pocketcare.core.rows import RowKernel
from cython.cimports.pocketcare.core.scorer import ScoringKernel
from cython.cimports.pocketcare.core.structs import (
    BLOCK_ROWS,
    Decision,
    FindingKind,
    Findings,
    Level,
    ScoringBuffers,
)

# The names of the members of `Level`.
LEVELS = ("low", "unsure", "high", "refused", "danger")


class Workspace:
    """The memory in which one thread assesses blocks of up to `max_rows` rows."""

    arena: Arena
    unimputed: p_double
    imputed: p_double
    stack: p_double
    ood_counts: p_double
    decisions: pointer[Decision]
    buffers: ScoringBuffers
    # For the rows that are scored again with typical values for their blanks.
    blank_rows: p_int
    blank_buffers: ScoringBuffers
    # Set only for single rows, whose findings are stored.
    finding_items: p_int

    def __init__(self, triage: TriageKernel, max_rows: Py_ssize_t) -> None:
        arena = self.arena = Arena()
        column_count = triage._encoder.column_count
        self.unimputed = arena.allocate_doubles(column_count * max_rows)
        self.imputed = arena.allocate_doubles(column_count * max_rows)
        self.stack = arena.allocate_doubles(triage._rules.stack_depth * max_rows)
        self.ood_counts = arena.allocate_doubles(max_rows)
        self.decisions = cast(pointer[Decision], arena.allocate(max_rows, cython.sizeof(Decision)))
        self.buffers = triage._scorer.allocate_buffers(arena, max_rows)
        self.blank_rows = arena.allocate_ints(max_rows)
        self.blank_buffers = triage._scorer.allocate_buffers(arena, max_rows)
        if max_rows == 1:
            max_findings = 3 * column_count + triage._rules.count + triage._detector.order_count + 2
            self.finding_items = arena.allocate_ints(2 * max_findings)


class TriageKernel:
    """Combine the risk from `scorer` with rules and with the flags of `detector`.

    `encoder` has the scorer's columns first. A row is refused if one of `checks` is false, and is
    not low if one of `danger_signs` is unknown, one of `guards` is true, or the model `is_stopped`.
    `band_starts` are the sorted risks at which bands begin.
    """

    _encoder: RowKernel
    _scorer: ScoringKernel
    _detector: OodKernel
    _bound_screen: BoundScreen
    # The danger signs, then the checks from `_first_check`, then the guards from `_first_guard`.
    _rules: ProgramList
    _first_check: Py_ssize_t
    _first_guard: Py_ssize_t
    _is_stopped: bint
    _arena: Arena
    _band_starts: p_double
    _band_count: Py_ssize_t
    _optional_columns: p_int
    _optional_count: Py_ssize_t
    _typical_values: p_double

    def __init__(
        self,
        encoder: RowKernel,
        scorer: ScoringKernel,
        detector: OodKernel,
        danger_signs: Sequence[Program],
        checks: Sequence[Program],
        guards: Sequence[Program],
        band_starts: list[float],
        is_stopped: bint,
    ) -> None:
        predictor_count = scorer.model.column_count
        if not detector.column_count == predictor_count <= encoder.column_count:
            raise ValueError("the encoder, the scorer and the detector must share their columns")
        self._encoder = encoder
        self._scorer = scorer
        self._detector = detector
        self._bound_screen = BoundScreen(encoder, scorer, detector)
        self._rules = ProgramList([*danger_signs, *checks, *guards], encoder.column_count)
        self._first_check = len(danger_signs)
        self._first_guard = len(danger_signs) + len(checks)
        self._is_stopped = is_stopped
        arena = self._arena = Arena()
        self._band_starts = arena.copy_doubles(band_starts, len(band_starts))
        self._band_count = len(band_starts)
        columns = [column for column in range(predictor_count) if encoder._is_optional[column]]
        self._optional_columns = arena.copy_ints(columns, len(columns))
        self._optional_count = len(columns)
        self._typical_values = arena.copy_doubles([NAN] * predictor_count, predictor_count)

    def find_typical_value(self, column_index: int) -> float:
        """Return the value that replaces a blank at `column_index`, to test a low risk."""
        raise NotImplementedError

    def assess_block(self, workspace: Workspace, row_count: Py_ssize_t) -> cython.int:
        """Fill `workspace.decisions` and `workspace.buffers.outputs` from `workspace.unimputed`."""
        x = workspace.unimputed
        self._encoder.impute_block(x, row_count, workspace.imputed)
        self._scorer.predict_block(workspace.imputed, row_count, address(workspace.buffers))
        self._detector.screen_block(x, row_count, workspace.ood_counts)
        for row in range(row_count):
            decision = workspace.decisions + row
            decision.findings = Findings(workspace.finding_items, 0)
            findings = address(decision.findings)
            decision.risk = self._scorer.head.get_risk(
                workspace.buffers.outputs + row * self._scorer.head.output_count
            )
            # The precedence of levels is their order, so each finding can only raise the level.
            decision.level = (
                Level.LOW if decision.risk < self._scorer.head.threshold else Level.HIGH
            )
            decision.is_refused = self._scorer.model.is_risk_undefined(
                row, row_count, workspace.buffers.scratch
            ) or isnan(decision.risk)
            if decision.is_refused:
                _raise_level(decision, Level.REFUSED, FindingKind.UNDEFINED_RISK, 0)
            if workspace.ood_counts[row] and self._detector.check_row(
                x + row, row_count, decision.risk, findings
            ):
                decision.level = Level.UNSURE if decision.level == Level.LOW else decision.level
            if self._is_stopped:
                _raise_level(decision, Level.UNSURE, FindingKind.FAILED_TESTS, 0)
        self._apply_rules(workspace, row_count)
        self._bound_screen.flag_block(
            workspace.imputed, row_count, workspace.decisions, address(workspace.blank_buffers)
        )
        if self._optional_count:
            self._check_blanks(workspace, row_count)
        for row in range(row_count):
            decision = workspace.decisions + row
            decision.band = 0
            # At the other levels, a band's action could reassure wrongly.
            if decision.level in (Level.LOW, Level.HIGH):
                for band in range(self._band_count):
                    decision.band += decision.risk >= self._band_starts[band]
        return 0

    def _apply_rules(self, workspace: Workspace, row_count: Py_ssize_t) -> None:
        truths = workspace.stack
        for rule in range(self._rules.count):
            self._rules.evaluate_block(rule, workspace.unimputed, row_count, truths)
            for row in range(row_count):
                decision = workspace.decisions + row
                if rule < self._first_check:
                    if truths[row] == 1:
                        _raise_level(decision, Level.DANGER, FindingKind.DANGER_SIGN, rule)
                    elif truths[row] != 0:
                        _raise_level(decision, Level.UNSURE, FindingKind.UNKNOWN_SIGN, rule)
                elif rule < self._first_guard:
                    if truths[row] == 0:
                        decision.is_refused = True
                        index = rule - self._first_check
                        _raise_level(decision, Level.REFUSED, FindingKind.FAILED_CHECK, index)
                elif truths[row] == 1:
                    _raise_level(
                        decision, Level.UNSURE, FindingKind.GUARD, rule - self._first_guard
                    )

    def _check_blanks(self, workspace: Workspace, row_count: Py_ssize_t) -> cython.int:
        """Flag each low risk that would be high with typical values for the row's blanks.

        A model can learn informative missingness ("not tested, so probably well"), which is not
        evidence about an individual patient.
        """
        x = workspace.unimputed
        count: Py_ssize_t = 0
        for row in range(row_count):
            if workspace.decisions[row].risk < self._scorer.head.threshold:
                for index in range(self._optional_count):
                    if isnan(x[self._optional_columns[index] * row_count + row]):
                        workspace.blank_rows[count] = row
                        count += 1
                        break
        if not count:
            return 0
        buffers = address(workspace.blank_buffers)
        for column in range(self._scorer.model.column_count):
            for index in range(count):
                value = x[column * row_count + workspace.blank_rows[index]]
                if isnan(value) and isnan(self._typical_values[column]):
                    with cython.gil:
                        self._typical_values[column] = self.find_typical_value(column)
                buffers.x[column * count + index] = (
                    self._typical_values[column] if isnan(value) else value
                )
        self._scorer.predict_block(buffers.x, count, buffers)
        for index in range(count):
            outputs = buffers.outputs + index * self._scorer.head.output_count
            if self._scorer.head.get_risk(outputs) >= self._scorer.head.threshold:
                decision = workspace.decisions + workspace.blank_rows[index]
                _raise_level(decision, Level.UNSURE, FindingKind.BLANK_HIDES_RISK, 0)
        return 0

    def is_change_permitted(self, row: p_double, changed_row: p_double, stack: p_double) -> bint:
        """Return whether `changed_row` passes every check, and adds no order violation or danger
        sign to `row`. Both are unimputed.
        """
        if self._detector.violates_any_order(changed_row) > self._detector.violates_any_order(row):
            return False
        for rule in range(self._first_check, self._first_guard):
            self._rules.evaluate_block(rule, changed_row, 1, stack)
            if stack[0] == 0:
                return False
        danger = self._evaluate_danger_signs(changed_row, stack)
        return danger == 0 or danger <= self._evaluate_danger_signs(row, stack)

    def _evaluate_danger_signs(self, row: p_double, stack: p_double) -> float:
        """Return the three-valued OR of all danger signs for `row`."""
        truth = 0.0
        for rule in range(self._first_check):
            self._rules.evaluate_block(rule, row, 1, stack)
            truth = max(truth, stack[0])
        return truth

    def permits_change(self, unimputed_row: list[float], changed_row: list[float]) -> bool:
        arena = Arena()
        return self.is_change_permitted(
            arena.copy_doubles(unimputed_row, self._encoder.column_count),
            arena.copy_doubles(changed_row, self._encoder.column_count),
            arena.allocate_doubles(self._rules.stack_depth),
        )

    def assess_batch(self, unimputed_rows: Any) -> dict[str, Any]:
        """Assess `unimputed_rows` [rows, columns], and return arrays with one entry per row.

        "level" indexes `LEVELS`, and "band" counts the band starts that the risk has reached, or
        is 0 at a level without bands. The others are "outputs", "risk", "is_refused" and
        "has_findings".
        """
        arena = Arena()
        matrix = arena.borrow_matrix(unimputed_rows, self._encoder.column_count)
        total = matrix.row_count
        width = self._scorer.head.output_count
        results = {
            "outputs": create_array((total, width), "f8"),
            "risk": create_array(total, "f8"),
            "level": create_array(total, "u1"),
            "band": create_array(total, "u1"),
            "is_refused": create_array(total, "?"),
            "has_findings": create_array(total, "?"),
        }
        outputs = cast(p_double, arena.borrow(results["outputs"], 8 * total * width))
        risks = cast(p_double, arena.borrow(results["risk"], 8 * total))
        levels = cast(p_uchar, arena.borrow(results["level"], total))
        bands = cast(p_uchar, arena.borrow(results["band"], total))
        is_refused = cast(p_uchar, arena.borrow(results["is_refused"], total))
        has_findings = cast(p_uchar, arena.borrow(results["has_findings"], total))
        workspace = Workspace(self, min(BLOCK_ROWS, total))
        with cython.nogil:
            for block_index in range((total + BLOCK_ROWS - 1) // BLOCK_ROWS):
                start = block_index * BLOCK_ROWS
                row_count = min(BLOCK_ROWS, total - start)
                load_block(address(matrix), start, row_count, workspace.unimputed)
                self.assess_block(workspace, row_count)
                memcpy(outputs + start * width, workspace.buffers.outputs, 8 * row_count * width)
                for row in range(row_count):
                    decision = workspace.decisions + row
                    risks[start + row] = decision.risk
                    levels[start + row] = decision.level
                    bands[start + row] = decision.band
                    is_refused[start + row] = decision.is_refused
                    has_findings[start + row] = decision.findings.count > 0
        return results


def _raise_level(
    decision: pointer[Decision], level: Level, kind: FindingKind, index: Py_ssize_t
) -> None:
    decision.level = level if level > decision.level else decision.level
    add_finding(address(decision.findings), kind, index)
