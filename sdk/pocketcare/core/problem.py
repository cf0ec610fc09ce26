"""One row's counterfactual search problem: the costs of its moves, and its constraints."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import cython
from cython import Py_ssize_t, address, bint, p_double, p_int
from cython.cimports.libc.math import INFINITY, fabs, isnan
from cython.cimports.libc.string import memcpy
from cython.cimports.pocketcare.core.distance import DistanceKernel
from cython.cimports.pocketcare.core.expressions import ProgramList
from cython.cimports.pocketcare.core.memory import Arena, list_doubles, read_numbers
from cython.cimports.pocketcare.core.moves import MoveTable
from cython.cimports.pocketcare.core.structs import Findings
from cython.cimports.pocketcare.core.triage import TriageKernel
from cython.cimports.pocketcare.core.variants import Variants


class SearchProblem:
    """A reusable problem over the moves of `variants`. Call `set_input`, then `set_start`.

    A change must pass the rules of `triage`, unless that is None. Each of `violations` is an
    expression that must not be true if one of its `columns` changes. With guidance, a row must be
    within `radius` of one of `prototypes` by `distance`, or no further from them than at the start.

    With `is_deriving`, a row is an unimputed row of the encoder of `triage`, and its derived columns
    are recomputed before each test. `distance` and `prototypes` then have only the predictors.
    """

    variants: Variants
    table: MoveTable
    max_changes: Py_ssize_t
    rejected_by_constraint: bint
    rejected_by_guide: bint
    # Whether a candidate value differs from the start by less than the minimum change.
    has_subresolution_move: bint
    # The cost of each move, which is infinite if the move is not permitted.
    costs: p_double
    _arena: Arena
    _triage: TriageKernel | None
    _is_deriving: bint
    _violations: ProgramList
    # [violations, columns]: whether the expression reads the column.
    _reads_column: p_int
    _stack: p_double
    _input_row: p_double
    _unimputed_row: p_double
    _unimputed_count: Py_ssize_t
    _changed_row: p_double
    _candidate: p_double
    _state: p_int
    _distance: DistanceKernel
    _prototypes: p_double
    _prototype_count: Py_ssize_t
    _radius: float
    _max_distance: float

    def __init__(
        self,
        variants: Variants,
        triage: TriageKernel | None,
        violations: Sequence[Any],
        distance: DistanceKernel,
        prototypes: Any,
        radius: float,
        is_deriving: bint = False,
    ) -> None:
        self.variants = variants
        table = self.table = variants.table
        arena = self._arena = Arena()
        count = table.column_count
        self._unimputed_count = count if triage is None else triage._encoder.column_count
        if distance.column_count > count or self._unimputed_count < count:
            raise ValueError("the distance and the triage rules must have the model's columns")
        if is_deriving and (
            triage is None or triage._encoder._derivation is None or self._unimputed_count != count
        ):
            raise ValueError("is_deriving requires the columns of an encoder with derived columns")
        if not is_deriving and distance.column_count != count:
            raise ValueError("the distance must have the model's columns")
        self._is_deriving = is_deriving
        self.costs = arena.allocate_doubles(table.move_count)
        self._triage = triage
        self._violations = ProgramList(violations, count)
        self._reads_column = arena.copy_ints(
            [column in violation.columns for violation in violations for column in range(count)],
            len(violations) * count,
        )
        triage_depth = 0 if triage is None else triage._rules.stack_depth
        self._stack = arena.allocate_doubles(max(self._violations.stack_depth, triage_depth))
        self._input_row = arena.allocate_doubles(count)
        self._candidate = arena.allocate_doubles(count)
        self._unimputed_row = arena.allocate_doubles(self._unimputed_count)
        self._changed_row = arena.allocate_doubles(self._unimputed_count)
        self._state = arena.allocate_ints(table.feature_count)
        self._distance = distance
        self._prototype_count = len(prototypes)
        self._prototypes = arena.copy_doubles(
            prototypes.ravel(), self._prototype_count * distance.column_count
        )
        self._radius = radius

    def set_input(self, input_row: list[float], unimputed_row: list[float]) -> None:
        """Set the row to change: the model's input, and all answers with NaN for the blanks."""
        read_numbers(input_row, self.table.column_count, self._input_row)
        read_numbers(
            unimputed_row[: self._unimputed_count], self._unimputed_count, self._unimputed_row
        )

    def set_start(
        self,
        start_row: list[float],
        frozen_columns: Sequence[int],
        max_changes: Py_ssize_t,
        is_guided: bint,
    ) -> None:
        """Search from `start_row`, with up to `max_changes` changes outside `frozen_columns`."""
        row = self.variants.row
        read_numbers(start_row, self.table.column_count, row)
        self.variants.load_row()
        self.max_changes = max_changes
        self.rejected_by_constraint = self.rejected_by_guide = self.has_subresolution_move = False
        self._max_distance = INFINITY
        if is_guided and self._prototype_count:
            self._max_distance = max(
                self._radius, self._measure_nearest(row, 0, cython.NULL) + 1e-9
            )
        for index in range(self.table.feature_count):
            feature = self.table.features[index]
            # An imputed value is still missing, so advice must not change it.
            is_frozen: bint = (
                not max_changes
                or isnan(self._unimputed_row[feature.column])
                or feature.column in frozen_columns
            )
            self.costs[feature.first_move] = 0
            for move in range(feature.first_move + 1, feature.stop_move):
                candidate = self.table.moves + move
                change = candidate.value - row[feature.column]
                is_permitted: bint = (
                    not is_frozen
                    and feature.min_change <= fabs(change) <= feature.max_change
                    and (candidate.can_increase if change > 0 else candidate.can_decrease)
                )
                cost = min(fabs(change) * feature.unit_cost, feature.max_cost)
                self.costs[move] = cost if is_permitted else INFINITY
                self.has_subresolution_move |= (
                    not is_frozen and 0 < fabs(change) < feature.min_change
                )

    def satisfies_constraints(self, state: p_int) -> bint:
        """Return whether `state` is within `max_changes`, and passes the rules."""
        if self._triage is not None or self._violations.count:
            self.variants.fill_block(state, self._candidate, 1)
            if not self._passes_rules(self._candidate):
                self.rejected_by_constraint = True
                return False
        return self.table.count_changes(state) <= self.max_changes

    def is_feasible(self, state: p_int) -> bint:
        """Return whether `state` satisfies both the constraints and the prototype guidance."""
        if not self.satisfies_constraints(state):
            return False
        if self._max_distance == INFINITY:
            return True
        self.variants.fill_block(state, self._candidate, 1)
        if (
            self._measure_nearest(self._candidate, self._max_distance, cython.NULL)
            <= self._max_distance
        ):
            return True
        self.rejected_by_guide = True
        return False

    def _passes_rules(self, row: p_double) -> bint:
        """Return whether `row` is a permitted change. A violation in the input may only remain."""
        count = self.table.column_count
        if self._triage is not None and self._is_deriving:
            self._triage._encoder._derivation.derive_in_place(row)
            findings = Findings(cython.NULL, 0)
            if not self._triage._encoder._check_row(row, 1, address(findings)):
                return False
        for index in range(self._violations.count):
            is_changed: bint = False
            for column in range(count):
                if self._reads_column[index * count + column]:
                    is_changed |= fabs(row[column] - self._input_row[column]) > 0
            if is_changed:
                self._violations.evaluate_block(index, row, 1, self._stack)
                if self._stack[0] == 1:
                    return False
        if self._triage is None:
            return True
        for column in range(self._unimputed_count):
            is_changed = column < count and row[column] != self._input_row[column]
            self._changed_row[column] = row[column] if is_changed else self._unimputed_row[column]
        return self._triage.is_change_permitted(self._unimputed_row, self._changed_row, self._stack)

    def _measure_nearest(self, row: p_double, sufficient: float, nearest: p_int) -> float:
        """Return the least distance from `row` to a prototype, or the first that is `sufficient`.

        Store the prototype's index in `nearest`, unless that is NULL.
        """
        if self._triage is not None and self._is_deriving:
            memcpy(self._changed_row, row, 8 * self._unimputed_count)
            row = self._changed_row
            self._triage._encoder._derivation.derive_in_place(row)
            self._triage._encoder.impute_block(row, 1, row)
        minimum: float = INFINITY
        for index in range(self._prototype_count):
            distance = self._distance.measure(
                row, self._prototypes + index * self._distance.column_count
            )
            if distance < minimum:
                minimum = distance
                if nearest:
                    nearest[0] = index
            if minimum <= sufficient:
                break
        return minimum

    def permits_row(self, row: list[float]) -> bool:
        read_numbers(row, self.table.column_count, self._candidate)
        return self._passes_rules(self._candidate)

    def permits_state(self, state: Sequence[int]) -> bool:
        self.table.read_state(state, self._state)
        return self.is_feasible(self._state)

    def score_state(self, state: Sequence[int]) -> float:
        score = 0.0
        self.table.read_state(state, self._state)
        self.variants.score_states(self._state, 1, address(score))
        return score

    def to_row(self, state: Sequence[int]) -> list[float]:
        self.table.read_state(state, self._state)
        self.variants.fill_block(self._state, self._candidate, 1)
        return list_doubles(self._candidate, self.table.column_count)

    def find_nearest_prototype(self, row: list[float]) -> int | None:
        """Return the index of the prototype nearest to `row`, or None if there is none."""
        nearest: cython.int = -1
        read_numbers(row, self.table.column_count, self._candidate)
        self._measure_nearest(self._candidate, 0, address(nearest))
        return nearest if nearest >= 0 else None

    def project_row(self, row: list[float]) -> tuple[int, ...]:
        """Return the state of permitted moves that is nearest to `row`."""
        read_numbers(row, self.table.column_count, self._candidate)
        for index in range(self.table.feature_count):
            feature = self.table.features[index]
            self._state[index] = feature.first_move
            minimum: float = INFINITY
            for move in range(feature.first_move, feature.stop_move):
                is_noop: bint = move == feature.first_move
                value = (
                    self.variants.row[feature.column] if is_noop else self.table.moves[move].value
                )
                distance = fabs(value - self._candidate[feature.column])
                # Only a category has a maximum cost, and categories have no order.
                if feature.max_cost < INFINITY:
                    distance = distance > 0.5
                if self.costs[move] < INFINITY and distance < minimum:
                    minimum = distance
                    self._state[index] = move
        return self.table.to_tuple(self._state)
