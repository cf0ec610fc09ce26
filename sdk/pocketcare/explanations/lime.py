"""Deterministic tabular LIME, computed in its large-sample limit.

A field's weight is the mean risk with the field in the explained row's bin, minus the mean risk
with it in another bin. The other fields follow their training marginals, and LIME's kernel
downweights bins other than the row's. Only the kernel weights depend on the row, so the risks are
computed once.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence

import numpy as np

from ..inference.quartiles import compute_quartile_bins

_KERNEL_WIDTH = 0.75
_SAMPLE_VALUE_COUNT = 8192


class Discretizer:
    """Map a row to one bin per field, as LIME does. `marginal_bins` has shape [rows, fields]."""

    def __init__(
        self, marginals: np.ndarray, quartiles: np.ndarray, field_indexes: list[int]
    ) -> None:
        self._quartiles = quartiles
        field_count = max(field_indexes) + 1
        # A location's two columns are combined into one bin.
        multipliers = np.where(np.append(False, np.diff(field_indexes) == 0), 8, 1)
        self._merge_matrix = (
            np.array(field_indexes)[:, None] == np.arange(field_count)
        ) * multipliers[:, None]
        self.marginal_bins = self.discretize_rows(marginals)
        self.mismatch_weight = np.exp(-1 / (2 * _KERNEL_WIDTH**2 * field_count))

    def discretize_rows(self, x: np.ndarray) -> np.ndarray:
        return compute_quartile_bins(x, self._quartiles) @ self._merge_matrix

    def reweight_frequencies(self, frequencies: np.ndarray) -> np.ndarray:
        """Return the `frequencies` of the row's bins after the kernel downweights the other bins."""
        return frequencies / (frequencies + (1 - frequencies) * self.mismatch_weight)


class Lime:
    """LIME for any model. `predict_risk` maps encoded rows to risks."""

    def __init__(
        self,
        predict_risk: Callable[[np.ndarray], np.ndarray],
        field_indexes: list[int],
        marginals: np.ndarray,
        discretizer: Discretizer,
    ) -> None:
        self._predict_risk = predict_risk
        self._discretizer = discretizer
        bins = discretizer.marginal_bins
        row_count, field_count = bins.shape
        self._field_columns = [
            np.flatnonzero(np.equal(field_indexes, i)) for i in range(field_count)
        ]
        rng = np.random.RandomState(0)
        sample_count = row_count * min(16, max(2, _SAMPLE_VALUE_COUNT // (row_count * field_count)))
        sample_indexes = np.stack(
            [rng.permutation(sample_count) % row_count for _ in range(field_count)]
        )
        self._sample_bins = np.take_along_axis(bins.T, sample_indexes, 1)
        self._samples = np.take_along_axis(
            marginals.T.astype(float), sample_indexes[field_indexes], 1
        )
        self._risks = predict_risk(self._samples.T)
        self._tables: list[dict[int, tuple[np.ndarray, float]]] = []
        samples = self._samples.copy()
        for field_index, columns in enumerate(self._field_columns):
            risks = {}
            for bin_index in sorted(set(bins[:, field_index].tolist())):
                is_member = bins[:, field_index] == bin_index
                member_indexes = np.resize(np.flatnonzero(is_member), sample_count)
                samples[columns] = marginals[:, columns][member_indexes].T
                risks[bin_index] = predict_risk(samples.T), is_member.mean()
            samples[columns] = self._samples[columns]
            mean_risks = sum(values * frequency for values, frequency in risks.values())
            # The difference from the other bins' mean is the difference from the overall mean, rescaled.
            table = {
                bin_key: ((bin_risks - mean_risks) / max(1 - bin_frequency, 1e-9), bin_frequency)
                for bin_key, (bin_risks, bin_frequency) in risks.items()
            }
            self._tables.append(table)

    def __call__(self, encoded_row: Sequence[float]) -> tuple[float, np.ndarray]:
        """Return the intercept and each field's weight for `encoded_row`."""
        x = np.array(encoded_row)
        bins = self._discretizer.discretize_rows(x)
        differences, frequencies = zip(
            *(
                self._tables[field_index].get(bin_index)
                or self._estimate_unsampled_bin(x, field_index)
                for field_index, bin_index in enumerate(bins.tolist())
            ),
            strict=True,
        )
        kernels = np.where(self._sample_bins == bins[:, None], 1, self._discretizer.mismatch_weight)
        sample_weights = kernels.prod(0)
        leave_one_out_weights = sample_weights / kernels
        weights = (leave_one_out_weights * differences).sum(1) / leave_one_out_weights.sum(1)
        match_probabilities = self._discretizer.reweight_frequencies(np.array(frequencies))
        return float(
            sample_weights @ self._risks / sample_weights.sum() - weights @ match_probabilities
        ), weights

    def _estimate_unsampled_bin(self, x: np.ndarray, field_index: int) -> tuple[np.ndarray, float]:
        """Return the risk differences and frequency (0) of an unsampled bin of field `field_index`.

        The bin is absent from the marginals, so the value in `x` represents it.
        """
        samples = self._samples.copy()
        columns = self._field_columns[field_index]
        samples[columns] = x[columns, None]
        return self._predict_risk(samples.T) - self._risks, 0.0
