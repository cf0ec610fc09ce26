"""Convert one row of scores to outputs and a risk."""

import numpy as np


def compute_outputs(link, scores, calibration=None):
    scores = np.array(scores, float)
    if link == "identity":
        return scores
    if link == "hazard":
        return np.cumprod(np.exp(-np.exp(np.minimum(scores, 4))))
    if link == "logistic":
        scores = np.array([0, scores[0]])
    if calibration:
        scores = calibration["slope"] * np.log(np.maximum(scores, 1e-5)) + calibration["shifts"]
    return np.exp(scores - np.logaddexp.reduce(scores))


def compute_risk(link, outputs, risk_indexes):
    total = sum(outputs[index] for index in risk_indexes)
    return 1 - total if link == "hazard" else total


def to_log_odds(risk):
    risk = np.clip(risk, 1e-9, 1 - 1e-9)
    return np.log(risk / (1 - risk))


def compute_objective(outputs, risk_indexes, target_classes, threshold):
    """Return the score that a counterfactual search minimizes, for class probabilities `outputs`."""
    log_odds = to_log_odds(outputs[list(risk_indexes)].sum())
    if not target_classes or outputs.argmax() in target_classes:
        return log_odds
    shortfall = outputs.max() - outputs[list(target_classes)].max()
    return max(log_odds, to_log_odds(threshold)) + shortfall
