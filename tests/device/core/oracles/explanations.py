"""Compute attributions from their definitions, by enumerating subsets and combinations."""

import math
from functools import cache
from itertools import combinations, product

import numpy as np

from device.core.oracles.trees import compute_bins, get_value_row, select_child


def compute_shapley_values(evaluate_coalition, players):
    """Return the value of each of `players`. `evaluate_coalition` takes a frozenset of them."""
    evaluate_coalition = cache(evaluate_coalition)
    values = dict.fromkeys(players, 0.0)
    for player in players:
        others = [other for other in players if other != player]
        for size in range(len(players)):
            weight = 1 / (len(players) * math.comb(len(others), size))
            for coalition in map(frozenset, combinations(others, size)):
                gain = evaluate_coalition(coalition | {player}) - evaluate_coalition(coalition)
                values[player] += weight * gain
    return values


def compute_tree_shap(arrays, score_weights, field_indexes, row):
    """Return the expected score, and the sum of the Shapley values of each field's sources."""
    bins = compute_bins(arrays, row)
    leaf_scores = arrays["values"] @ score_weights

    def compute_expectation(node, sources):
        if arrays["column"][node] < 0:
            return leaf_scores[get_value_row(arrays, node)]
        if arrays["source"][node] in sources:
            return compute_expectation(select_child(arrays, node, bins), sources)
        return sum(
            arrays["cover"][child] / arrays["cover"][node] * compute_expectation(child, sources)
            for child in node + arrays["children"][node]
        )

    def evaluate_coalition(sources):
        total = sum(compute_expectation(root, sources) for root in arrays["roots"])
        return total + arrays["bias"] @ score_weights

    source_columns = dict(zip(arrays["source"].tolist(), arrays["column"].tolist(), strict=True))
    del source_columns[-1]
    values = np.zeros(max(field_indexes) + 1)
    for source, value in compute_shapley_values(evaluate_coalition, list(source_columns)).items():
        values[field_indexes[source_columns[source]]] += value
    return evaluate_coalition(frozenset()), values


def compute_lime_expectation(score_row, field_indexes, row, marginals, is_match, probabilities):
    """Return the mean of `score_row` when each field is drawn independently.

    A field is drawn from the `marginals` in its row of `is_match` with its entry in `probabilities`,
    or from `row` if there is none. Otherwise it is drawn from the other marginals.
    """
    distributions = []
    for matches, probability in zip(is_match, probabilities, strict=True):
        groups = [(marginals[matches] if matches.any() else [row], probability)]
        groups.append((marginals[~matches], 1 - probability))
        distributions.append([(item, mass / len(rows)) for rows, mass in groups for item in rows])
    total = 0.0
    for draws in product(*distributions):
        mixed_row = tuple(draws[field][0][column] for column, field in enumerate(field_indexes))
        total += math.prod(mass for _, mass in draws) * score_row(mixed_row)
    return total


def regress_coalitions(compute_risks, field_indexes, row, background, masks, solver):
    """Return the result of `CoalitionScorer.regress_row`, from each coalition's full row."""
    values = np.zeros(masks.shape[2])
    for index, background_row in enumerate(background):
        design = index % len(masks)
        column_masks = masks[design][:, field_indexes]
        values += compute_risks(np.where(column_masks, row, background_row)) @ solver[design, 0]
        values += compute_risks(np.where(column_masks, background_row, row)) @ solver[design, 1]
    return values
