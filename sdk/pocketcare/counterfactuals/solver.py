"""Search for the minimum-cost states that score below a target.

A state has one move per actionable feature, and its score is the log-odds of the risk. The search
scores every single move and assumes additive gains to find good combinations over a range of cost
penalties. Local search then improves the best state one move at a time, starting from nearby states.
If few combinations remain, or branch and bound on trees prunes all but a few, it is exhaustive.
Otherwise branch and bound goes on as a large neighborhood search.
"""

from __future__ import annotations

from collections.abc import Sequence
from math import inf
from random import Random

from ..core.branch_and_bound import BranchAndBound
from ..core.enumeration import enumerate_states
from ..core.local_search import LocalSearch
from ..core.penalties import sweep_penalties
from ..core.problem import SearchProblem
from ..core.tree_variants import TreeVariants
from ..inference.heads import Head

# The limits of an exhaustive search that proves infeasibility, and of one that proves optimality:
# in states for an enumeration, and in mask words for branch and bound.
MAX_FEASIBILITY_STATES = 1 << 17
MAX_OPTIMALITY_STATES = 1000
MAX_FEASIBILITY_WORK = 4_000_000
MAX_OPTIMALITY_WORK = 200_000
MAX_ITERATIONS = 8
# A large neighborhood frees this many changed and unchanged features.
NEIGHBORHOOD_COUNT = 16
_FREE_CHANGED = 3
_FREE_UNCHANGED = 2
_MAX_NEIGHBORHOOD_WORK = 30_000
_MAX_EXCLUSION_SETS = 8

State = tuple[int, ...]
# Indexes of the features that an option must not change.
ExclusionSet = tuple[int, ...]


class Solver:
    """Solve `problem` for one row at a time. It holds scratch memory, so threads must not share it."""

    def __init__(self, problem: SearchProblem, head: Head, has_fine_moves: bool) -> None:
        self.problem = problem
        self.noop_state = problem.table.noop_state
        self.search = LocalSearch(problem)
        self._has_fine_moves = has_fine_moves
        self._is_discontinuous = isinstance(problem.variants, TreeVariants)
        self._branch_and_bound = None
        if self._is_discontinuous and head.risk_weights:
            self._branch_and_bound = BranchAndBound(
                self.search, head.risk_weights, head.link == "logistic"
            )

    def find_options(self, target_score: float, max_count: int) -> tuple[list[State], bool]:
        """Find up to `max_count` states that score below `target_score`.

        For diversity, each omits at least one feature that each earlier state changes. Also return
        whether no valid state is cheaper than the first or, if there is none, whether none exists.
        """
        search = self.search
        search.start(target_score)
        path, feature_order = sweep_penalties(search, self.noop_state)
        is_proved = self._find_first_option(path, feature_order) and not search.has_rival
        states: list[State] = []
        exclusion_sets: list[ExclusionSet] = [()]
        state = search.best_state
        while state is not None:
            states.append(state)
            if len(states) == max_count or state == self.noop_state:
                break
            exclusion_sets = _extend_exclusion_sets(
                exclusion_sets, self.list_changed_features(state)
            )
            state = self._find_next_option(target_score, path, exclusion_sets[:_MAX_EXCLUSION_SETS])
        return states, is_proved

    def list_changed_features(self, state: State) -> list[int]:
        return [feature for feature, noop in enumerate(self.noop_state) if state[feature] != noop]

    def prune_ineffective_changes(self, state: State) -> State:
        """Revert each change in `state` that does not lower the score, if the constraints allow.

        Such a change only satisfies the prototype guidance.
        """
        problem = self.problem
        for feature in self.list_changed_features(state):
            reverted = (*state[:feature], self.noop_state[feature], *state[feature + 1 :])
            is_ineffective = problem.score_state(reverted) <= problem.score_state(state)
            if is_ineffective and problem.permits_row(problem.to_row(reverted)):
                state = reverted
        return state

    def _find_first_option(self, path: list[State], feature_order: list[int]) -> bool:
        """Set the best state of `search`, and return whether the search was exhaustive."""
        search = self.search
        search.expand_neighbors(search.evaluate_path(path)[0])
        if search.best_cost == inf:
            self._descend_to_target()
        if search.best_cost == inf:
            return self._search_exhaustively(
                feature_order, MAX_FEASIBILITY_STATES, MAX_FEASIBILITY_WORK
            )
        limits = (MAX_OPTIMALITY_STATES, MAX_OPTIMALITY_WORK)
        if self._search_exhaustively(feature_order, *limits):
            return True
        first_cost = search.best_cost
        for _ in range(MAX_ITERATIONS):
            previous_cost = search.best_cost
            state = search.best_state or ()
            search.expand_reverted_states(state)
            if self._is_discontinuous:
                # Gains measured from this state include the interactions of its moves.
                search.expand_neighbors(search.evaluate_path(sweep_penalties(search, state)[0])[0])
            if search.best_cost == previous_cost:
                break
        if self._branch_and_bound:
            self._search_large_neighborhoods(self._branch_and_bound, feature_order)
        if self._has_fine_moves or search.best_cost < first_cost:
            search.minimize_changes()
        return search.best_cost < first_cost and self._search_exhaustively(feature_order, *limits)

    def _search_large_neighborhoods(
        self, branch_and_bound: BranchAndBound, feature_order: list[int]
    ) -> None:
        """Repeatedly optimize a few random features of the best state, holding the others."""
        # Python guarantees the stream of `random()` for a seed, but not that of `sample()`.
        rng = Random(0)
        # Each neighborhood takes a pass over the trees, so a large model gets fewer.
        for _ in range(NEIGHBORHOOD_COUNT // self.problem.variants.relative_cost):
            state = self.search.best_state or ()
            changed_features = self.list_changed_features(state)
            shuffled = sorted(feature_order, key=lambda _: rng.random())
            free_features = [item for item in shuffled if item in changed_features][:_FREE_CHANGED]
            free_features += [item for item in shuffled if item not in changed_features][
                :_FREE_UNCHANGED
            ]
            free_features.sort(key=feature_order.index)
            branch_and_bound.run(free_features, state, _MAX_NEIGHBORHOOD_WORK)

    def _search_exhaustively(
        self, feature_order: list[int], max_states: int, max_work: int
    ) -> bool:
        if self._branch_and_bound:
            return self._branch_and_bound.run(feature_order, self.noop_state, max_work)
        return enumerate_states(self.search, max_states)

    def _descend_to_target(self) -> None:
        """Repeat the penalty sweep from the lowest state, until it reaches the target or converges."""
        search = self.search
        for _ in range(MAX_ITERATIONS):
            previous_score = search.lowest_score
            state = search.lowest_state
            path, _ = sweep_penalties(search, state)
            search.expand_reverted_states(state)
            seeds, _ = search.evaluate_path(path)
            if search.best_cost < inf:
                search.expand_neighbors(seeds)
                return
            if search.lowest_score > previous_score - 1e-3:
                return

    def _find_next_option(
        self, target_score: float, path: list[State], exclusion_sets: list[ExclusionSet]
    ) -> State | None:
        """Run a local search under the `exclusion_sets` that rank best on the penalty `path`."""
        search = self.search

        def evaluate_path(exclusion_set: ExclusionSet) -> tuple[list[State], float]:
            search.start(target_score, exclusion_set)
            return search.evaluate_path(path)

        if len(exclusion_sets) > 1:
            exclusion_sets = sorted(exclusion_sets, key=lambda item: evaluate_path(item)[1])
        for exclusion_set in exclusion_sets[:2]:
            seeds, _ = evaluate_path(exclusion_set)
            search.expand_neighbors(seeds if search.best_cost < inf else [self.noop_state, *seeds])
            if search.best_cost < inf:
                search.minimize_changes()
                return search.best_state
        return None


def _extend_exclusion_sets(
    exclusion_sets: list[ExclusionSet], changed_features: Sequence[int]
) -> list[ExclusionSet]:
    """Return the smallest supersets of `exclusion_sets` that exclude one of `changed_features`."""
    extended_sets: set[ExclusionSet] = set()
    for exclusion_set in exclusion_sets:
        if set(exclusion_set).isdisjoint(changed_features):
            extended_sets.update(
                tuple(sorted((*exclusion_set, feature))) for feature in changed_features
            )
        else:
            extended_sets.add(exclusion_set)
    return sorted(sorted(extended_sets), key=len)[: 4 * _MAX_EXCLUSION_SETS]
