"""Local search for one option: the minimum-cost feasible state that scores below a target.

Every loop has a fixed iteration limit, so the search is bounded and deterministic.
"""

from __future__ import annotations

from collections.abc import Sequence

import cython
from cython import Py_ssize_t, address, bint, declare, p_double, p_int
from cython.cimports.libc.math import INFINITY, fabs
from cython.cimports.libc.string import memcpy
from cython.cimports.pocketcare.core.memory import Arena
from cython.cimports.pocketcare.core.moves import MoveTable
from cython.cimports.pocketcare.core.problem import SearchProblem

# A net is scored in float32, so the search aims this far below its target.
SCORE_TOLERANCE = 2e-5
_SCORE_TOLERANCE = declare(cython.double, SCORE_TOLERANCE)
_COST_TOLERANCE = declare(cython.double, 1e-9)
_MIN_SCORE_GAIN = declare(cython.double, 1e-6)
_MAX_SEEDS = declare(Py_ssize_t, 8)

State = tuple[int, ...]


class LocalSearch:
    """Retain the best of the states of `problem` that are evaluated after `start`.

    While no state reaches the target, `lowest_state` is the feasible one with the lowest score.
    """

    problem: SearchProblem
    table: MoveTable
    best_cost: float
    lowest_score: float
    # The least cost of a state that an exhaustive search rejected only by guidance or rounding.
    rival_cost: float
    # As in `problem`, but infinite for the moves of an excluded feature.
    costs: p_double
    # Scratch memory: a state, and a list of moves with their scores.
    state: p_int
    moves: p_int
    scores: p_double
    _arena: Arena
    _target_score: float
    _best_score: float
    _best_state: p_int
    _lowest_state: p_int
    _tracks_lowest: bint
    _seed: p_int

    def __init__(self, problem: SearchProblem) -> None:
        self.problem = problem
        table = self.table = problem.table
        arena = self._arena = Arena()
        self.costs = arena.allocate_doubles(table.move_count)
        self.moves = arena.allocate_ints(table.move_count)
        self.scores = arena.allocate_doubles(table.move_count)
        self.state = arena.allocate_ints(table.feature_count)
        self._seed = arena.allocate_ints(table.feature_count)
        self._best_state = arena.copy_ints(table.noop_state, table.feature_count)
        self._lowest_state = arena.copy_ints(table.noop_state, table.feature_count)

    @property
    def best_state(self) -> State | None:
        return self.table.to_tuple(self._best_state) if self.best_cost < INFINITY else None

    @property
    def lowest_state(self) -> State:
        return self.table.to_tuple(self._lowest_state)

    def reset_lowest_state(self) -> None:
        """Make the no-op state the lowest, for a new problem."""
        self.table.read_state(self.table.noop_state, self._lowest_state)
        self.problem.variants.score_states(self._lowest_state, 1, address(self.lowest_score))

    def start(self, target_score: float, excluded_features: Sequence[int] = ()) -> None:
        """Start a search for `target_score` that does not change `excluded_features`."""
        self._target_score = target_score
        self._tracks_lowest = not excluded_features
        self.best_cost = self.rival_cost = INFINITY
        memcpy(self.costs, self.problem.costs, 8 * self.table.move_count)
        for index in excluded_features:
            feature = self.table.features[
                cython.cast(Py_ssize_t, range(self.table.feature_count)[index])
            ]
            for move in range(feature.first_move + 1, feature.stop_move):
                self.costs[move] = INFINITY
        if self._tracks_lowest:
            self.consider(self._lowest_state, self.sum_costs(self._lowest_state), self.lowest_score)

    def sum_costs(self, state: p_int) -> float:
        total = 0.0
        for feature in range(self.table.feature_count):
            total += self.costs[state[feature]]
        return total

    def get_cost_bound(self) -> float:
        """Return the cost that a state must be below to replace the best."""
        return self.best_cost - _COST_TOLERANCE

    def get_score_cutoff(self) -> float:
        """Return the score that a state must be below to matter to an exhaustive search."""
        cutoff = self._target_score + 2 * _SCORE_TOLERANCE
        if self.best_cost == INFINITY and self._tracks_lowest:
            return max(cutoff, self.lowest_score - _MIN_SCORE_GAIN)
        return cutoff

    def consider(self, state: p_int, cost: float, score: float) -> None:
        """Retain `state` if it is feasible, and the best or the lowest so far."""
        if score < self._target_score:
            is_tie: bint = cost <= self.best_cost + _COST_TOLERANCE and score < self._best_score
            if (
                cost < INFINITY
                and (cost < self.get_cost_bound() or is_tie)
                and self.problem.is_feasible(state)
            ):
                memcpy(self._best_state, state, 4 * self.table.feature_count)
                self.best_cost = cost
                self._best_score = score
        elif (
            self._tracks_lowest
            and self.best_cost == INFINITY
            and score < self.lowest_score - _MIN_SCORE_GAIN
            and self.problem.is_feasible(state)
        ):
            memcpy(self._lowest_state, state, 4 * self.table.feature_count)
            self.lowest_score = score

    def consider_exhaustively(self, state: p_int, cost: float, score: float) -> None:
        """Consider `state`, and record it as a rival if it is rejected but may be valid."""
        self.consider(state, cost, score)
        if (
            score < self._target_score + 2 * _SCORE_TOLERANCE
            and cost < min(self.rival_cost, self.get_cost_bound())
            and self.problem.satisfies_constraints(state)
        ):
            self.rival_cost = cost

    @property
    def has_rival(self) -> bool:
        return self.rival_cost < self.get_cost_bound()

    def evaluate_neighbors(self, seed: p_int, count: Py_ssize_t, is_exhaustive: bint) -> None:
        """Score and consider `seed` with each of the first `count` of `moves`."""
        if not count:
            return
        self.problem.variants.score_neighbors(seed, self.moves, count, self.scores)
        seed_cost = self.sum_costs(seed)
        cutoff = self.get_score_cutoff()
        for index in range(count):
            if not self.scores[index] < cutoff:
                continue
            move = self.moves[index]
            feature = self.table.moves[move].feature
            previous = seed[feature]
            seed[feature] = move
            cost = seed_cost - self.costs[previous] + self.costs[move]
            if is_exhaustive:
                self.consider_exhaustively(seed, cost, self.scores[index])
            else:
                self.consider(seed, cost, self.scores[index])
            seed[feature] = previous

    def expand_state(self, seed: p_int, cost_bound: float) -> Py_ssize_t:
        """Evaluate `seed` with each coarse move that keeps it below `cost_bound`; return their count."""
        seed_cost = self.sum_costs(seed)
        count: Py_ssize_t = 0
        for feature in range(self.table.feature_count):
            budget = cost_bound - seed_cost + self.costs[seed[feature]]
            for index in range(
                self.table.coarse_starts[feature], self.table.coarse_starts[feature + 1]
            ):
                move = self.table.coarse_moves[index]
                self.moves[count] = move
                count += self.costs[move] < budget
        self.evaluate_neighbors(seed, count, False)
        return count

    def read_state(self, state: Sequence[int], target: p_int) -> None:
        """Copy `state` to `target`, replacing each excluded move with the no-op."""
        self.table.read_state(state, target)
        for feature in range(self.table.feature_count):
            if self.costs[target[feature]] == INFINITY:
                target[feature] = self.table.features[feature].first_move

    def evaluate_path(self, states: Sequence[State]) -> tuple[list[State], float]:
        """Evaluate a penalty sweep's `states`.

        Return those near the first to reach the target, or else the last few. Also return a rank:
        the cost of that state, or else a large number plus the lowest score.
        """
        arena = Arena()
        items = tuple(states)
        count = len(items)
        width = self.table.feature_count
        path = arena.allocate_ints(count * width)
        scores = arena.allocate_doubles(count)
        for index in range(count):
            self.read_state(items[index], path + index * width)
        rank: float = INFINITY
        stop = count
        with cython.nogil:
            self.problem.variants.score_states(path, count, scores)
            for index in range(count):
                cost = self.sum_costs(path + index * width)
                self.consider(path + index * width, cost, scores[index])
                rank = min(
                    rank, cost if scores[index] < self._target_score else 1e6 + scores[index]
                )
                if scores[index] < self._target_score:
                    stop = min(stop, index + 1)
        return list(items[max(stop - 3, 0) : stop]), rank

    def expand_neighbors(self, seed_states: Sequence[State]) -> None:
        """Evaluate each of `seed_states` with each coarse move that leaves it cheaper than the best."""
        for seed in seed_states:
            self.read_state(seed, self._seed)
            with cython.nogil:
                self.expand_state(self._seed, self.get_cost_bound())

    def expand_reverted_states(self, state: State) -> None:
        """Expand `state`, and copies of it with one of its costliest changes fully or partly reverted."""
        self.read_state(state, self.state)
        changes = sorted(
            [
                (-self.costs[self.state[feature]], feature)
                for feature in range(self.table.feature_count)
                if self.state[feature] != self.table.features[feature].first_move
            ]
        )[:_MAX_SEEDS]
        # With fewer changes, each is reverted in smaller increments.
        step_count = min(max(_MAX_SEEDS // max(len(changes), 1), 2), 5)
        self.expand_neighbors([state])
        for change in changes:
            index: Py_ssize_t = change[1]
            with cython.nogil:
                memcpy(self._seed, self.state, 4 * self.table.feature_count)
                for step in range(step_count):
                    move = self._shorten_move(
                        self.state[index], step / cython.cast(float, step_count)
                    )
                    if move != self._seed[index] and move != self.state[index]:
                        self._seed[index] = move
                        self.expand_state(self._seed, self.get_cost_bound())

    def _shorten_move(self, long_move: Py_ssize_t, fraction: float) -> Py_ssize_t:
        """Return the permitted move that is nearest to `fraction` of `long_move`."""
        feature = self.table.features[self.table.moves[long_move].feature]
        start = self.problem.variants.row[feature.column]
        target = start + fraction * (self.table.moves[long_move].value - start)
        nearest: Py_ssize_t = feature.first_move
        minimum = fabs(start - target)
        for move in range(feature.first_move + 1, feature.stop_move):
            if (
                fabs(self.table.moves[move].value - target) < minimum
                and self.costs[move] < INFINITY
            ):
                minimum = fabs(self.table.moves[move].value - target)
                nearest = move
        return nearest

    def minimize_changes(self) -> None:
        """Shrink or remove the changes in the best state at full resolution, until none can be."""
        seed = self._seed
        with cython.nogil:
            for _ in range(4 * self.table.feature_count):
                cost_before = self.best_cost
                memcpy(seed, self._best_state, 4 * self.table.feature_count)
                count: Py_ssize_t = 0
                for index in range(self.table.feature_count):
                    feature = self.table.features[index]
                    paid = self.costs[seed[index]]
                    for move in range(feature.first_move, feature.stop_move if paid else 0):
                        self.moves[count] = move
                        count += self.costs[move] < paid
                self.evaluate_neighbors(seed, count, False)
                # If there is only one change, every magnitude of it has been evaluated.
                if self.best_cost == cost_before or self.table.count_changes(seed) == 1:
                    break
