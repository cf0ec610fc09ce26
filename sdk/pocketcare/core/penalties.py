"""Propose states for a range of cost penalties, assuming that the moves' gains are additive."""

from __future__ import annotations

import cython
from cython import Py_ssize_t, p_double, p_int
from cython.cimports.libc.math import INFINITY
from cython.cimports.pocketcare.core.local_search import LocalSearch
from cython.cimports.pocketcare.core.memory import Arena, list_doubles

# The penalties are just below the best few gains per unit cost, and these fractions of the best.
_LEADING_RATE_COUNT = 6
_PENALTY_FRACTIONS = [0.7**power for power in range(1, 12)] + [1e-4]


def sweep_penalties(
    search: LocalSearch, seed_state: tuple[int, ...]
) -> tuple[list[tuple[int, ...]], list[int]]:
    """Evaluate every coarse move from `seed_state`, and select the best moves for each penalty.

    Return the distinct states in descending order of penalty, and the features in descending order
    of gain per unit cost.
    """
    table = search.table
    state = search.state
    search.read_state(seed_state, state)
    with cython.nogil:
        count = search.expand_state(state, INFINITY)
    arena = Arena()
    rates = arena.allocate_doubles(table.feature_count)
    # Replace each score with the gain over its feature's no-op, which precedes its other moves.
    gains = search.scores
    noop_score = 0.0
    for index in range(count):
        move = search.moves[index]
        feature = table.moves[move].feature
        if move == table.features[feature].first_move:
            noop_score = gains[index]
        gains[index] = noop_score - gains[index]
        rates[feature] = max(rates[feature], gains[index] / (search.costs[move] + 1e-12))
    rate_list = list_doubles(rates, table.feature_count)
    order = sorted(range(table.feature_count), key=rate_list.__getitem__, reverse=True)
    penalties = [0.999 * rate_list[item] for item in order[:_LEADING_RATE_COUNT]]
    penalties += [fraction * max(penalties) for fraction in _PENALTY_FRACTIONS]
    states: list[tuple[int, ...]] = []
    for penalty in sorted(penalties, reverse=True):
        _select_moves(search, count, penalty, rates, state)
        if (new_state := table.to_tuple(state)) not in states:
            states.append(new_state)
    return states, order


def _select_moves(
    search: LocalSearch, count: Py_ssize_t, penalty: float, utilities: p_double, state: p_int
) -> None:
    """Set `state` to each feature's move with the highest gain minus `penalty` times its cost."""
    feature_count = search.table.feature_count
    for feature in range(feature_count):
        utilities[feature] = 0
        state[feature] = search.table.features[feature].first_move
    for index in range(count):
        move = search.moves[index]
        feature = search.table.moves[move].feature
        utility = search.scores[index] - penalty * search.costs[move]
        if utility > utilities[feature]:
            utilities[feature] = utility
            state[feature] = move
    for _ in range(search.table.count_changes(state) - search.problem.max_changes):
        weakest: Py_ssize_t = 0
        minimum: float = INFINITY
        for feature in range(feature_count):
            if 0 < utilities[feature] <= minimum:
                minimum = utilities[feature]
                weakest = feature
        utilities[weakest] = 0
        state[weakest] = search.table.features[weakest].first_move
