"""Compare the numpy-only statistics with scipy and scikit-learn."""

import numpy as np
import pytest
from scipy import stats
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import roc_auc_score

from pocketcare_export.utils import statistics


@pytest.fixture(params=range(8))
def rng(request):
    return np.random.default_rng(request.param)


def test_compute_ranks_matches_scipy_with_ties(rng):
    values = rng.normal(size=200).round(1)
    np.testing.assert_array_equal(statistics.compute_ranks(values), stats.rankdata(values))


@pytest.mark.parametrize("is_weighted", [False, True])
def test_compute_roc_auc_matches_sklearn_with_ties(rng, is_weighted):
    is_positive = rng.random(200) < 0.3
    scores = (is_positive + rng.normal(size=200)).round(1)
    weights = rng.integers(3, size=200) * rng.random(200) if is_weighted else None
    expected = roc_auc_score(is_positive, scores, sample_weight=weights)
    assert statistics.compute_roc_auc(is_positive, scores, weights) == pytest.approx(expected)


def test_compute_roc_auc_returns_nan_for_one_class():
    assert np.isnan(statistics.compute_roc_auc(np.ones(3, bool), np.arange(3.0)))


def test_compute_roc_auc_rejects_nan_score():
    with pytest.raises(ValueError, match="finite"):
        statistics.compute_roc_auc(np.array([True, False]), np.array([np.nan, 0]))


def test_run_mann_whitney_test_matches_scipy_with_ties(rng):
    samples = rng.normal(rng.normal(), size=10).round(1), rng.normal(size=300).round(1)
    expected = stats.mannwhitneyu(*samples)
    actual = statistics.run_mann_whitney_test(*samples)
    np.testing.assert_allclose(actual, (expected.statistic / 3000, expected.pvalue))


@pytest.mark.parametrize("column_count", [2, 3, 4, 7, 250])
def test_run_chi_squared_test_matches_scipy(rng, column_count):
    counts = 1 + rng.poisson(rng.uniform(10, 30, (2, column_count)))
    expected = stats.chi2_contingency(counts).pvalue
    np.testing.assert_allclose(statistics.run_chi_squared_test(counts), expected)
    assert statistics.run_chi_squared_test(np.ones((2, column_count))) == 1


@pytest.mark.parametrize("edge_count", [0, 100, 300, 2000])
def test_label_connected_components_matches_scipy(rng, edge_count):
    edges = tuple(rng.integers(500, size=(2, edge_count)))
    _, expected = connected_components(coo_array((np.ones(edge_count), edges), (500, 500)), False)
    np.testing.assert_array_equal(statistics.label_connected_components(500, *edges), expected)


def test_label_connected_components_joins_long_path(rng):
    nodes = rng.permutation(20_000)
    assert not statistics.label_connected_components(len(nodes), nodes[:-1], nodes[1:]).any()


@pytest.mark.parametrize(("column_count", "noise_scale"), [(5, 1), (5, 0), (400, 1)])
def test_fit_logistic_regression_matches_sklearn(rng, column_count, noise_scale):
    x = rng.normal(size=(300, column_count))
    is_positive = x[:, 0] + noise_scale * rng.logistic(size=300) > 1.5
    expected = LogisticRegression(solver="newton-cholesky", tol=1e-10).fit(x, is_positive)
    coefficients, intercept = statistics.fit_logistic_regression(x, is_positive)
    np.testing.assert_allclose(coefficients, expected.coef_[0], atol=1e-3)
    np.testing.assert_allclose(intercept, expected.intercept_[0], atol=1e-3)
