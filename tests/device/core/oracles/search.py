"""Measure distances, and list every state of a counterfactual search with its cost."""

import math
from itertools import product


def measure_distance(scales, max_distances, first_row, second_row):
    total = 0.0
    for scale, limit, first, second in zip(
        scales, max_distances, first_row, second_row, strict=True
    ):
        if math.isnan(first) or math.isnan(second):
            total += math.isnan(first) != math.isnan(second)
        else:
            total += min(abs(first - second) * scale, limit)
    return total


def list_states(features, row, max_changes):
    """Return (state, changed row, cost) for each combination of permitted moves of `features`."""
    choices = []
    first_move = 0
    for feature in features:
        options = [(first_move, row[feature.column], 0)]
        for index, (value, can_increase, can_decrease, _) in enumerate(feature.moves, 1):
            change = value - row[feature.column]
            is_in_range = feature.min_change <= abs(change) <= feature.max_change
            if is_in_range and (can_increase if change > 0 else can_decrease):
                cost = min(abs(change) * feature.unit_cost, feature.max_cost)
                options.append((first_move + index, value, cost))
        choices.append(options)
        first_move += 1 + len(feature.moves)
    states = []
    for moves in product(*choices):
        changed_row = list(row)
        for feature, (_, value, _) in zip(features, moves, strict=True):
            changed_row[feature.column] = value
        indexes, _, costs = zip(*moves, strict=True)
        if sum(cost > 0 for cost in costs) <= max_changes:
            states.append((indexes, changed_row, sum(costs)))
    return states
