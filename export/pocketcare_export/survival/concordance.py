"""The compiled kernel of the concordance index."""

import numpy as np

from ..utils.jit import jit_compile


@jit_compile
def count_concordant_pairs(
    row_order: np.ndarray,
    event_indexes: np.ndarray,
    later_counts: np.ndarray,
    risk_ranks: np.ndarray,
    weights: np.ndarray,
) -> tuple[float, float]:
    """Return the weight of concordant and of all pairs, using a Fenwick tree of `risk_ranks`.

    Each row of `event_indexes` is paired with the first `later_counts` rows of `row_order`.
    `later_counts` must not decrease.
    """
    fenwick_tree = np.zeros(len(risk_ranks) + 2)
    concordant_weight = 0.0
    pair_weight = 0.0
    inserted_count = 0
    inserted_weight = 0.0
    for position, event_index in enumerate(event_indexes):
        while inserted_count < later_counts[position]:
            row_index = row_order[inserted_count]
            tree_index = risk_ranks[row_index] + 1
            while tree_index < len(fenwick_tree):
                fenwick_tree[tree_index] += weights[row_index]
                tree_index += tree_index & -tree_index
            inserted_count += 1
            inserted_weight += weights[row_index]
        pair_weight += weights[event_index] * inserted_weight
        for tree_index in (risk_ranks[event_index], risk_ranks[event_index] + 1):
            while tree_index:
                concordant_weight += weights[event_index] * fenwick_tree[tree_index] / 2
                tree_index -= tree_index & -tree_index
    return concordant_weight, pair_weight
