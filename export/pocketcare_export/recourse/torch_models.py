"""Differentiable PyTorch implementations of the device network and the change constraints."""

from collections.abc import Callable, Sequence

import numpy as np
import torch
from torch import Tensor

from pocketcare.bundle import Arrays, dequantize_weights

from ..data.cohort import Cohort
from ..data.columns import get_location_columns
from ..device_models.links import NET_LINKS
from ..device_models.serialized_model import SerializedModel

UNBOUNDED = 1e30

RiskFunction = Callable[[np.ndarray], np.ndarray]


def to_tensor(array: object) -> Tensor:
    return torch.tensor(np.asarray(array, np.float32))


class ChangeConstraints:
    """Per-column lower bound, upper bound and maximum change of a counterfactual."""

    def __init__(self, column_constraints: Sequence[Sequence[float]]) -> None:
        """Store `column_constraints`: (center, scale, lower bound, upper bound, maximum change)."""
        self.columns = np.array(column_constraints, np.float32).T
        self._center, self.scale, self._lower_bound, self._upper_bound, self._max_change = (
            to_tensor(self.columns)
        )
        self.directions = (self._upper_bound > -UNBOUNDED).float() - (
            self._lower_bound < UNBOUNDED
        ).float()

    def standardize_features(self, x: Tensor) -> Tensor:
        return ((x - self._center) * self.scale).nan_to_num().clamp(-3, 3)

    def compute_change_limits(self, x: Tensor) -> tuple[Tensor, Tensor]:
        """Return the maximum permitted decrease and increase for each element of `x`."""
        max_decrease, max_increase = (
            (distance.nan_to_num().relu()).minimum(self._max_change)
            for distance in (x - self._lower_bound, self._upper_bound - x)
        )
        return max_decrease, max_increase

    def compute_cost(self, residuals: Tensor) -> Tensor:
        """Return the squared norm of standardized `residuals`, the recourse paper's "L2 distance"."""
        return (residuals * self.scale).square().sum(-1)


def build_feature_constraints(cohort: Cohort) -> ChangeConstraints:
    columns = []
    for field, values in zip(cohort.inputs, cohort.x.T, strict=True):
        codes = (
            [field.values.index(value) for value in field.safe or field.values]
            if field.values
            else []
        )
        low, high = (min(codes), max(codes)) if codes else field.safe or (0, 0)
        clip_bounds = (0, len(field.values) - 1) if field.values else field.seen
        # Rounded, like every other statistic of the training rows that a bundle stores.
        observed_values = np.clip(values[~np.isnan(values)], *clip_bounds)
        standard_deviation = float(f"{max(observed_values.std(), field.span / 20):.2g}")
        columns.append(
            (
                round(observed_values.mean() / standard_deviation, 1) * standard_deviation,
                1 / standard_deviation,
                low if field.change in ("down", "any") else UNBOUNDED,
                high if field.change in ("up", "any") else -UNBOUNDED,
                field.max_move or UNBOUNDED,
            )
        )
    return ChangeConstraints(columns)


class TorchNet:
    """Differentiable device network that maps encoded rows to the log-odds of risk."""

    def __init__(self, serialized_model: SerializedModel, cohort: Cohort) -> None:
        arrays: Arrays = serialized_model.arrays
        knots = arrays["net.knots"].astype(float)
        knot_starts = arrays["net.knot_starts"]
        self._column_indexes = torch.tensor(
            np.repeat(np.arange(len(knot_starts) - 1), np.diff(knot_starts))
        )
        ramp_starts = np.roll(knots, 1)
        ramp_widths = knots - np.roll(knots, 1)
        ramp_starts[knot_starts[:-1]] = -1e19
        ramp_widths[knot_starts[:-1]] = 1
        self._ramp_starts = to_tensor(ramp_starts)
        self._ramp_widths = to_tensor(ramp_widths)
        self._layers = [
            (to_tensor(dequantize_weights(arrays, layer)), to_tensor(arrays[f"net.{layer}.bias"]))
            for layer in range(serialized_model.description["layers"])
        ]
        self._location_indexes = [
            column_index
            for _, axes in get_location_columns(cohort.fields)
            for column_index in range(axes.start, axes.stop)
        ]
        names = [f"net.{name}" for name in ("centre", "frequencies", "phases")]
        self._fourier_parameters = [to_tensor(arrays[name]) for name in names if name in arrays]
        self._link = NET_LINKS[serialized_model.description["link"]]
        self._signs = to_tensor(cohort.risk_signs)

    def __call__(self, x: Tensor) -> Tensor:
        ramps = (
            x.nan_to_num(-1e20).index_select(1, self._column_indexes) - self._ramp_starts
        ) / self._ramp_widths
        # At a knot, only the upper ramp has a gradient, so that it is not counted twice. `clamp`
        # has zero gradient at its bounds, so neither ramp would have one.
        hidden = torch.where(ramps < 0, 0, torch.where(ramps < 1, ramps, 1))
        if self._fourier_parameters:
            center, frequencies, phases = self._fourier_parameters
            angles = torch.addmm(
                phases, (x[:, self._location_indexes] - center).nan_to_num(), frequencies
            )
            hidden = torch.cat([hidden, angles.sin()], 1)
        for index, (weights, bias) in enumerate(self._layers):
            hidden = torch.addmm(bias, hidden.relu() if index else hidden, weights)
        return self._link.compute_log_odds(hidden, self._signs)
