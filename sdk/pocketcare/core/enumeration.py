"""Evaluate every state that is cheaper than the best, for a model that gives no bounds."""

from __future__ import annotations

from collections.abc import Sequence

import cython
from cython import Py_ssize_t, address, bint, p_int, pointer
from cython.cimports.libc.math import INFINITY
from cython.cimports.pocketcare.core.local_search import LocalSearch
from cython.cimports.pocketcare.core.memory import Arena


def enumerate_states(search: LocalSearch, max_states: Py_ssize_t) -> bool:
    """Evaluate the states unless they far exceed `max_states`; return whether all were evaluated."""
    table = search.table
    max_states //= search.problem.variants.relative_cost
    bound = search.get_cost_bound()
    move_counts = []
    for index in range(table.feature_count):
        count: Py_ssize_t = 0
        for move in range(table.features[index].first_move + 1, table.features[index].stop_move):
            count += search.costs[move] < bound
        if count:
            move_counts.append((count, index))
    # The last feature's moves are scored together, so it should have the most.
    move_counts.sort()
    counts = [item[0] for item in move_counts]
    if _estimate_state_count(counts, search.problem.max_changes, bound < INFINITY) > max_states:
        return False
    arena = Arena()
    feature_count: Py_ssize_t = len(counts) or 1
    features = arena.copy_ints([item[1] for item in move_counts] or [0], feature_count)
    table.read_state(table.noop_state, search.state)
    remaining_states = 4 * max_states
    with cython.nogil:
        _enumerate_from(search, features, feature_count, 0, 0, address(remaining_states))
    return remaining_states >= 0


def _enumerate_from(
    search: LocalSearch,
    features: p_int,
    feature_count: Py_ssize_t,
    cost: float,
    change_count: Py_ssize_t,
    remaining_states: pointer[Py_ssize_t],
) -> None:
    """Evaluate `search.state`, of `cost`, with each affordable combination of moves of `features`."""
    feature = search.table.features[features[0]]
    can_change: bint = change_count < search.problem.max_changes
    count: Py_ssize_t = 0
    for move in range(
        feature.first_move, feature.stop_move if can_change else feature.first_move + 1
    ):
        if remaining_states[0] < 0 or not cost + search.costs[move] < search.get_cost_bound():
            continue
        if feature_count == 1:
            search.moves[count] = move
            count += 1
            continue
        search.state[features[0]] = move
        _enumerate_from(
            search,
            features + 1,
            feature_count - 1,
            cost + search.costs[move],
            change_count + (move != feature.first_move),
            remaining_states,
        )
    search.state[features[0]] = feature.first_move
    remaining_states[0] -= count
    search.evaluate_neighbors(search.state, count, True)


def _estimate_state_count(
    move_counts: Sequence[int], max_changes: Py_ssize_t, has_shared_budget: bint
) -> float:
    """Estimate the number of affordable states.

    About 1 in n! combinations of n changes fits a budget that each change fits individually.
    """
    ways = cython.declare(cython.double[21], [0] * 21)
    ways[0] = 1
    max_changes = min(max_changes, len(move_counts), 20)
    total = 1.0
    for item in move_counts:
        count: float = item
        for changes in range(max_changes, 0, -1):
            added = ways[changes - 1] * count / (changes if has_shared_budget else 1)
            ways[changes] += added
            total += added
    return total
