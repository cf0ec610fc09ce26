"""Train a cross-validation ensemble of torch networks, for TabNet and the MLP."""

from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.functional import cross_entropy

from ...data.cohort import Cohort
from ...data.design_matrix import DesignMatrix
from ...utils.determinism import seed_torch
from .ensemble import (
    MEMBER_COUNT,
    CrossValidationEnsemble,
    MonotoneSplines,
    Rebalancer,
    TrainingConfig,
    train_ensemble,
)


class BatchedLinear(nn.Module):
    def __init__(self, input_width: int, output_width: int) -> None:
        super().__init__()
        bound = max(input_width, 1) ** -0.5
        self.weight = nn.Parameter(
            torch.empty(MEMBER_COUNT, input_width, output_width).uniform_(-bound, bound)
        )
        self.bias = nn.Parameter(torch.zeros(MEMBER_COUNT, 1, output_width))

    def forward(self, x: Tensor) -> Tensor:
        return torch.baddbmm(self.bias, x, self.weight)


class MonotoneNetwork(nn.Module):
    """A network plus `splines`.

    `forward` returns class scores and the network's auxiliary loss per member.
    """

    def __init__(self, network: nn.Module, splines: MonotoneSplines) -> None:
        super().__init__()
        self.network = network
        self.splines = splines
        self.input_mask = torch.tensor(splines.input_mask)
        self.signs = torch.tensor(splines.class_signs)
        self.slopes = nn.Parameter(torch.tensor(splines.create_initial_slopes()))

    def forward(self, x: np.ndarray) -> tuple[Tensor, Tensor]:
        inputs = torch.tensor(x).expand(MEMBER_COUNT, -1, -1)
        if not self.slopes.numel():
            return self.network(inputs)
        scores, loss = self.network(inputs * self.input_mask)
        ramps = torch.from_numpy(self.splines.compute_ramps(x).mT)
        return scores + ramps @ self.slopes.abs() * self.signs, loss

    def compute_scores(self, x: np.ndarray) -> np.ndarray:
        self.eval()
        with torch.no_grad():
            return self(x)[0].numpy()


class _TorchTrainer:
    def __init__(self, model: MonotoneNetwork, config: TrainingConfig) -> None:
        self.model = model
        parameter_groups: list[dict[str, Any]] = [
            {"params": model.network.parameters()},
            {"params": [model.slopes], "lr": config.slope_learning_rate},
        ]
        self._optimizer = torch.optim.AdamW(
            parameter_groups, lr=config.learning_rate, weight_decay=config.weight_decay, fused=True
        )

    def get_state(self) -> list[np.ndarray]:
        return [tensor.numpy() for tensor in self.model.state_dict().values()]

    def run_training_step(self, x: np.ndarray, y: np.ndarray) -> None:
        if not self.model.training:
            self.model.train()
        scores, auxiliary_loss = self.model(x)
        loss = (
            cross_entropy(scores.flatten(0, 1), torch.tensor(y).flatten()) + auxiliary_loss.mean()
        )
        self._optimizer.zero_grad()
        loss.backward()
        self._optimizer.step()


def train_torch_ensemble(
    create_network: Callable[[], nn.Module],
    design_matrix: DesignMatrix,
    cohort: Cohort,
    config: TrainingConfig,
    seed: int,
    rebalance_rows: Rebalancer | None = None,
) -> CrossValidationEnsemble[MonotoneNetwork]:
    """Call `train_ensemble` for the network from `create_network`, on `design_matrix` of `cohort`."""
    x = design_matrix(cohort.x)
    splines = MonotoneSplines(design_matrix, x.shape[1], cohort.class_signs)
    with seed_torch(seed):
        trainer = _TorchTrainer(MonotoneNetwork(create_network(), splines), config)
        return train_ensemble(trainer, x, cohort, config, seed, rebalance_rows)
