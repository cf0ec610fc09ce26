"""Baseline feasibility estimators for the plan ablation study."""

from collections.abc import Callable

import numpy as np
import torch
from sklearn.cluster import KMeans
from sklearn.metrics import pairwise_distances_argmin
from torch import nn

from pocketcare.events.history import History
from pocketcare.plans.feasibility import project_features
from pocketcare.plans.weeks import summarize_week
from pocketcare_export.recourse.plans.week_generator import WeekTrainingData
from pocketcare_export.recourse.torch_models import to_tensor
from pocketcare_export.utils.determinism import seed_torch

# Map a learner's last week and habit vector to the feasibility of each action mix.
FeasibilityFunction = Callable[[np.ndarray, np.ndarray], np.ndarray]


class BaselineEstimator:
    """A feasibility estimator with the same inputs as the generator."""

    min_score = 0.1
    warning_codes: tuple[str, ...] = ()

    def __init__(
        self,
        estimate_feasibility: FeasibilityFunction,
        axes: np.ndarray,
        days: int,
        metrics: list[int],
    ) -> None:
        self._estimate_feasibility = estimate_feasibility
        self._axes = axes
        self._days = days
        self._metrics = metrics

    def score_action_counts(
        self, action_counts: np.ndarray, history: History, day: int, feature_row: list[float]
    ) -> np.ndarray:
        last_week = summarize_week(history, day, self._days, self._metrics)
        return self._estimate_feasibility(
            last_week, project_features(np.array(feature_row), self._axes)
        )


def compute_centroids(training_data: WeekTrainingData, cluster_count: int) -> np.ndarray:
    return (
        KMeans(cluster_count, n_init=1, random_state=0)
        .fit(training_data.embeddings)
        .cluster_centers_
    )


def fit_lookup_table(training_data: WeekTrainingData, centroids: np.ndarray) -> FeasibilityFunction:
    """Fit a table of the mean feasibility of the training rows nearest to each centroid."""
    cluster_labels = pairwise_distances_argmin(training_data.embeddings, centroids)
    used_clusters = np.unique(cluster_labels)
    table = np.array(
        [training_data.support_rates[cluster_labels == index].mean(0) for index in used_clusters]
    )
    return lambda _last_week, habit: table[
        np.square(centroids[used_clusters] - habit).sum(1).argmin()
    ]


def fit_feasibility_classifier(
    training_data: WeekTrainingData, iteration_count: int = 2000
) -> FeasibilityFunction:
    """Fit an MLP with the generator's depth and width, and one output per action mix.

    Its weights are not quantized to int8.
    """
    mean = training_data.embeddings.mean(0)
    scale = 1.5 / training_data.embeddings.std(0).max()

    def encode_inputs(last_week: np.ndarray, habit: np.ndarray) -> torch.Tensor:
        return to_tensor(np.concatenate([last_week / 3, (habit - mean) * scale], -1))

    x = encode_inputs(training_data.last_weeks, training_data.embeddings)
    targets = to_tensor(training_data.support_rates)
    with seed_torch(0):
        hidden_layers = (nn.Linear(x.shape[1], 48), nn.ReLU(), nn.Linear(48, 48), nn.ReLU())
        net = nn.Sequential(*hidden_layers, nn.Linear(48, targets.shape[1]))
        optimizer = torch.optim.Adam(net.parameters(), 5e-3, fused=True)
        scheduler = torch.optim.lr_scheduler.LinearLR(optimizer, 1, 0.02, iteration_count)
        for _ in range(iteration_count):
            batch = torch.randint(len(x), (256,))
            optimizer.zero_grad()
            nn.functional.binary_cross_entropy_with_logits(net(x[batch]), targets[batch]).backward()
            optimizer.step()
            scheduler.step()
    net.requires_grad_(False)
    return lambda last_week, habit: net(encode_inputs(last_week, habit)).sigmoid().numpy()
