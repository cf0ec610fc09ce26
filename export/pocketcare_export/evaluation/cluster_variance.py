"""Estimate a statistic's sampling error from row influences, allowing for clusters and visits."""

from typing import NamedTuple

import numpy as np
from scipy.special import ndtr, stdtrit

from ..data.cohort import Cohort

Z_95 = 1.96
# Fewer units than this are treated as fixed sites, and only their people as a sample.
_MIN_CLUSTER_COUNT = 5


class Clusters(NamedTuple):
    """Each row's cluster index, and each cluster's share of the sample."""

    indexes: np.ndarray
    shares: np.ndarray

    @property
    def degrees_of_freedom(self) -> float:
        """Return the effective cluster count minus 1. Unequal clusters count as fewer."""
        return max(float(1 / (self.shares @ self.shares)) - 1, 1.0)

    def compute_t_inflation(self, z_score: float) -> float:
        """Return the ratio of Student's t quantile to the normal quantile `z_score`."""
        return float(stdtrit(self.degrees_of_freedom, ndtr(z_score))) / z_score

    def sum_influences(self, influences: np.ndarray) -> np.ndarray:
        """Sum `influences` by cluster, with the leverage correction of Bell and McCaffrey (2002)."""
        sums = np.bincount(self.indexes, influences, len(self.shares))
        return sums / np.sqrt(np.maximum(1 - self.shares, 0.05))


def find_clusters(cohort: Cohort, row_weights: np.ndarray) -> Clusters:
    """Return the independently sampled clusters of `cohort`, with their shares of `row_weights`."""
    has_enough_units = len(np.unique(cohort.unit[row_weights > 0])) >= _MIN_CLUSTER_COUNT
    indexes = np.unique(cohort.unit if has_enough_units else cohort.person, return_inverse=True)[1]
    return Clusters(indexes, np.bincount(indexes, row_weights) / row_weights.sum())


def estimate_variance(
    cohort: Cohort, influences: np.ndarray, row_weights: np.ndarray, z_score: float = Z_95
) -> float:
    """Return the variance that gives a statistic the right interval at the normal quantile `z_score`.

    `influences` has each row's influence on the statistic, and `row_weights` its weight in it. The
    result is the cluster-robust variance, inflated for few clusters, and is never below the variance
    for independent rows.
    """
    row_variance = float(influences @ influences)
    clusters = find_clusters(cohort, row_weights)
    if len(clusters.shares) == len(cohort) and np.ptp(cohort.sample_weights) == 0:
        return row_variance
    cluster_variance = float((clusters.sum_influences(influences) ** 2).sum())
    return max(row_variance, cluster_variance * clusters.compute_t_inflation(z_score) ** 2)
