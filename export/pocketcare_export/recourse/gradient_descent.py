"""Regularized gradient descent (RGD) on input features, the baseline for the generator."""

from itertools import compress, product
from typing import NamedTuple

import numpy as np
import torch

from pocketcare.inference import to_log_odds

from .torch_models import ChangeConstraints, RiskFunction, TorchNet, to_tensor

_MAX_STEPS = 300
_TARGET_OFFSETS = (0.0, 0.2, 0.4, 0.8)
_LEARNING_RATES = (0.03, 0.1, 0.3, 1.0, 3.0)
_L2_PENALTIES = (0.0, 0.003)


class GradientDescent(NamedTuple):
    net: TorchNet
    constraints: ChangeConstraints
    target_log_odds: float
    learning_rate: float
    l2_penalty: float

    def __call__(self, x: np.ndarray) -> np.ndarray:
        """Optimize `x` within `constraints`, stopping each row once it is below `target_log_odds`."""
        rows = to_tensor(x)
        max_decrease, max_increase = (
            limit * self.constraints.scale for limit in self.constraints.compute_change_limits(rows)
        )
        residuals = torch.zeros_like(rows)
        active_indexes = torch.arange(len(rows))
        for _ in range(_MAX_STEPS):
            active_residuals = residuals[active_indexes].requires_grad_()
            logits = self.net(rows[active_indexes] + active_residuals / self.constraints.scale)
            is_above_target = logits >= self.target_log_odds
            if not is_above_target.any():
                break
            (gradient,) = torch.autograd.grad(
                logits.sum() + self.l2_penalty * active_residuals.square().sum(), active_residuals
            )
            active_indexes = active_indexes[is_above_target]
            residuals[active_indexes] = (active_residuals.detach() - self.learning_rate * gradient)[
                is_above_target
            ].clamp(-max_decrease[active_indexes], max_increase[active_indexes])
        return x + (residuals / self.constraints.scale).double().numpy()


def tune_gradient_descent(
    net: TorchNet,
    constraints: ChangeConstraints,
    risk_threshold: float,
    predict_risk: RiskFunction,
    x: np.ndarray,
) -> GradientDescent:
    """Tune the target offset, then the learning rate and L2 penalty, on the high-risk rows `x`.

    A counterfactual succeeds if `predict_risk` is below `risk_threshold`. Select by success rate,
    then by the largest learning rate within 10% of the minimum cost.
    """

    def select_best_candidate(candidates: list[GradientDescent]) -> GradientDescent:
        counterfactuals = [descent(x) for descent in candidates]
        success_rates = np.array(
            [np.mean(predict_risk(rows) < risk_threshold) for rows in counterfactuals]
        )
        costs = np.array(
            [
                float(constraints.compute_cost(to_tensor(rows - x).nan_to_num()).mean())
                for rows in counterfactuals
            ]
        )
        costs[success_rates < success_rates.max() - 0.01] = np.inf
        return max(
            compress(candidates, costs <= 1.1 * costs.min()),
            key=lambda descent: descent.learning_rate,
        )

    best_target = select_best_candidate(
        [
            GradientDescent(net, constraints, float(to_log_odds(risk_threshold)) - offset, 0.1, 0.0)
            for offset in _TARGET_OFFSETS
        ]
    )
    return select_best_candidate(
        [
            best_target._replace(learning_rate=learning_rate, l2_penalty=l2_penalty)
            for learning_rate, l2_penalty in product(_LEARNING_RATES, _L2_PENALTIES)
        ]
    )
