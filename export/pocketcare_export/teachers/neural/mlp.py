"""Fit the local pipeline's multilayer perceptron (MLP) candidate."""

import torch
from torch import Tensor, nn

from ...data.cohort import Cohort, Predictor
from ...data.design_matrix import DesignMatrix
from ..teacher import Teacher
from .ensemble import TrainingConfig
from .torch_ensemble import BatchedLinear, train_torch_ensemble


class _Perceptron(nn.Module):
    def __init__(self, input_width: int, class_count: int) -> None:
        super().__init__()
        self.layers = nn.Sequential(
            BatchedLinear(input_width, 32),
            nn.SiLU(),
            BatchedLinear(32, 16),
            nn.SiLU(),
            BatchedLinear(16, class_count),
        )

    def forward(self, x: Tensor) -> tuple[Tensor, Tensor]:
        return self.layers(x), torch.zeros(len(x))


def fit_mlp(cohort: Cohort, seed: int) -> Teacher:
    design_matrix = DesignMatrix(cohort)

    def fit_predictor(train_cohort: Cohort, seed: int) -> Predictor:
        ensemble = train_torch_ensemble(
            lambda: _Perceptron(len(design_matrix.columns), len(cohort.classes)),
            design_matrix,
            train_cohort,
            TrainingConfig(),
            seed,
        )
        return lambda x: ensemble(design_matrix(x))

    return Teacher("MLP", fit_predictor(cohort, seed), fit_predictor, refits_in_parallel=True)
