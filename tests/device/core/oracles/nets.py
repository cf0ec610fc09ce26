"""Evaluate nets and generators in float64, with an explicit input per row of the first layer."""

import math
from itertools import pairwise

import numpy as np


def apply_layers(layers, inputs):
    for index, (weights, scale, bias) in enumerate(layers):
        inputs = np.maximum(inputs, 0) if index else np.array(inputs, float)
        inputs = inputs @ (weights * scale.astype(float)) + bias
    return inputs


def expand_value(knots, value, has_fallback):
    """Return the fraction of each knot's increment that `value` receives."""
    if math.isnan(value):
        return [float(has_fallback)] + [0.0] * (len(knots) - 1)
    return [1.0] + [min(max((value - low) / (high - low), 0), 1) for low, high in pairwise(knots)]


def score_row(arrays, fields, row):
    # The model files take float32 inputs.
    values = iter(np.array(row, "f4").tolist())
    knot_ranges = pairwise(arrays["knot_starts"])
    inputs = []
    coordinates = []
    for field in fields:
        for column in field.inputs:
            value = next(values)
            knots = arrays["knots"][slice(*next(knot_ranges))].tolist()
            inputs += expand_value(knots, value, column.fallback is not None)
            if field.axes:
                coordinates.append(value)
    if "phases" in arrays:
        offsets = np.nan_to_num(np.array(coordinates) - arrays["centre"])
        inputs += np.sin(offsets @ arrays["frequencies"] + arrays["phases"]).tolist()
    return apply_layers(arrays["layers"], inputs)


def predict_moves(layers, columns, row):
    """Return the generator's move for each column of `row`."""
    center, scale, lower_bound, upper_bound, max_move = columns
    inputs = np.nan_to_num(np.clip((row - center) * scale, -3, 3))
    fractions = np.tanh(apply_layers(layers, inputs))
    available_range = np.where(fractions > 0, upper_bound - row, row - lower_bound)
    return fractions * np.clip(np.nan_to_num(available_range), 0, max_move)
