"""Train the student network on a teacher's predictions."""

from collections.abc import Callable
from functools import partial
from itertools import pairwise

import numpy as np

from ..data.cohort import Cohort
from ..data.columns import get_location_columns, get_monotone_constraint, is_ordered
from ..data.design_matrix import get_clipping_range
from ..data.locations import StudyArea, sample_frequencies
from ..data.rare_categories import RareCategoryMapping
from ..device_models.links import NET_LINKS
from ..device_models.net_weights import FourierFeatures, NetWeights
from ..privacy import compute_anonymous_thresholds
from ..teachers.neural.backpropagation import AdamW, DenseLayer, Parameter
from ..utils.determinism import limit_blas_threads
from ..utils.progress import track_progress

_BATCH_SIZE = 512
_INITIAL_LEARNING_RATE = 4e-4
_MAX_LEARNING_RATE = 0.01
_FINAL_LEARNING_RATE = 4e-8
_WARMUP_FRACTION = 0.1
_LINEAR_SCALE = 3.0
_RAMP_SCALE = 0.3
# From this element count, the basis matrix is float16: three digits suffice for training, at half
# the memory.
_FLOAT16_MIN_ELEMENTS = 1 << 26


class StudentBasis:
    """The student's input features: ramps between knots, and category and missing-value indicators."""

    def __init__(self, cohort: Cohort, knot_count: int) -> None:
        self.inputs = cohort.inputs
        self._rare_category_mapping = RareCategoryMapping(cohort)
        location_columns = {
            column_index
            for _, axes in get_location_columns(cohort.fields)
            for column_index in (axes.start, axes.start + 1)
        }
        self.knots = [
            _select_knots(cohort, column, 2 if column in location_columns else knot_count)
            for column in range(len(self.inputs))
        ]
        self.centers = [
            self._expand_uncentered_column(column_index, cohort.x[:, column_index]).mean(0)
            for column_index in range(len(self.inputs))
        ]
        self.monotone_constraints = np.concatenate(
            [
                [get_monotone_constraint(field)] * (len(center) - 1) + [0]
                for field, center in zip(self.inputs, self.centers, strict=True)
            ]
        )

    def _expand_uncentered_column(self, column_index: int, column_values: np.ndarray) -> np.ndarray:
        field = self.inputs[column_index]
        knots = self.knots[column_index]
        is_missing = np.isnan(column_values)[:, None]
        if is_ordered(field):
            column_values = self._rare_category_mapping.map_levels(column_index, column_values)
            levels = np.clip((column_values[:, None] - knots[:-1]) / np.diff(knots), 0, 1)
            # A missing value is encoded as the middle of the ramps, and has a separate indicator.
            levels = np.where(is_missing, np.linspace(1, 0, len(knots) + 1)[1:-1], levels)
            # A linear term across all ramps makes training converge much faster.
            linear_term = levels @ np.diff(knots)[:, None] / field.span
            levels = np.concatenate([linear_term * _LINEAR_SCALE, levels * _RAMP_SCALE], 1)
        else:
            levels = self._rare_category_mapping.encode_one_hot(column_index, column_values)
        return np.concatenate([levels, is_missing], 1, dtype=np.float32)

    def expand_column(self, column_index: int, column_values: np.ndarray) -> np.ndarray:
        return (
            self._expand_uncentered_column(column_index, column_values) - self.centers[column_index]
        )

    def __call__(self, x: np.ndarray) -> np.ndarray:
        shape = (len(x), len(self.monotone_constraints))
        start = 0
        matrix = np.empty(
            shape, np.float32 if shape[0] * shape[1] < _FLOAT16_MIN_ELEMENTS else np.float16
        )
        for column_index, center in enumerate(self.centers):
            matrix[:, start : start + len(center)] = self.expand_column(
                column_index, x[:, column_index]
            )
            start += len(center)
        return matrix

    def build_lookup_tables(self, weights: np.ndarray) -> list[np.ndarray]:
        weights_by_column = np.split(
            weights, np.cumsum([len(center) for center in self.centers])[:-1]
        )
        return [
            # If missing values are imputed, their row copies the first knot's, so it does not widen
            # the quantization range.
            self.expand_column(
                column_index, np.append(np.nan if field.fallback is None else knots[0], knots)
            )
            @ column_weights
            for column_index, (field, knots, column_weights) in enumerate(
                zip(self.inputs, self.knots, weights_by_column, strict=True)
            )
        ]


def _select_knots(cohort: Cohort, column_index: int, knot_count: int) -> np.ndarray:
    field = cohort.inputs[column_index]
    if field.values:
        return np.arange(len(field.values), dtype=float)
    # Quantiles cover a long tail with one linear segment, so add evenly spaced knots.
    quantiles = np.append(
        field.seen,
        compute_anonymous_thresholds(field, cohort.x[:, column_index], cohort.person, knot_count),
    )
    uniform_knots = np.linspace(*field.seen, knot_count // 2 + 1)
    gap_knots = uniform_knots[
        abs(uniform_knots[:, None] - quantiles).min(1) > field.span / knot_count
    ]
    knots = np.concatenate([quantiles, gap_knots, get_clipping_range(field)])
    return np.unique(knots.astype(np.float32)).astype(float)


class Student:
    """A multilayer perceptron with monotone constraints for declared effects.

    Each unit has a sign, and a weight must have the product of its two units' signs. The risk is
    then monotone in those fields by construction, also after quantization. The first layer reads
    the locations' Fourier features, and then the basis.
    """

    def __init__(
        self,
        monotone_constraints: np.ndarray,
        frequency_matrix: np.ndarray,
        hidden_widths: tuple[int, ...],
        output_signs: np.ndarray,
        rng: np.random.Generator,
    ) -> None:
        frequency_count = frequency_matrix.shape[1]
        self.angle_layer = DenseLayer(
            frequency_matrix.T, rng.uniform(0, 2 * np.pi, (frequency_count, 1))
        )
        # An angle depends on the offsets of one location only.
        self._frequency_mask = frequency_matrix.T != 0
        self._is_constrained = bool(monotone_constraints.any())
        unit_signs = [
            np.pad(monotone_constraints, (frequency_count, 0)),
            *(np.resize([1, -1], width) for width in hidden_widths),
            output_signs,
        ]
        self._weight_signs = [
            np.outer(target_signs, source_signs).astype(np.float32) * self._is_constrained
            for source_signs, target_signs in pairwise(unit_signs)
        ]
        self.layers = [_create_layer(signs, rng) for signs in self._weight_signs]

    @property
    def parameters(self) -> list[Parameter]:
        layers = self.angle_layer, *self.layers
        return [parameter for layer in layers for parameter in layer.parameters]

    def enforce_monotonicity(self) -> None:
        """Set each weight that violates its sign constraint to zero."""
        if self._is_constrained:
            for layer, signs in zip(self.layers, self._weight_signs, strict=True):
                layer.weights.values *= layer.weights.values * signs >= 0

    def store_gradients(
        self,
        features: np.ndarray,
        offsets: np.ndarray,
        compute_score_gradient: Callable[[np.ndarray], np.ndarray],
    ) -> None:
        """Set each parameter's gradient for `features` and `offsets`, both of shape [width, rows].

        `compute_score_gradient` maps scores of shape [rows, outputs] to the loss's gradient.
        """
        angles = self.angle_layer(offsets) if len(offsets) else offsets
        first_inputs = np.sin(angles), features
        outputs = self.layers[0](*first_inputs)
        activations = []
        for layer in self.layers[1:]:
            activations.append(np.maximum(outputs, 0, out=outputs))
            outputs = layer(activations[-1])
        gradient = compute_score_gradient(outputs.T).T
        for layer, activation in zip(self.layers[:0:-1], activations[::-1], strict=True):
            gradient = layer.backpropagate(gradient, activation)
            gradient *= activation > 0
        gradient = self.layers[0].backpropagate(gradient, *first_inputs)
        if len(offsets):
            self.angle_layer.store_gradients(gradient * np.cos(angles), offsets)
            self.angle_layer.weights.gradient *= self._frequency_mask


def _create_layer(weight_signs: np.ndarray, rng: np.random.Generator) -> DenseLayer:
    """Create a randomly initialized layer whose weights have the nonzero `weight_signs`."""
    output_width, input_width = weight_signs.shape
    bound = input_width**-0.5
    weights = rng.uniform(-bound, bound, weight_signs.shape)
    return DenseLayer(
        np.where(weight_signs == 0, weights, abs(weights) * weight_signs / 2),
        rng.uniform(-bound, bound, (output_width, 1)),
    )


def compute_one_cycle_schedule(step_count: int) -> list[list[float]]:
    """Return the learning rate and the momentum of each step, by the 1cycle policy (Smith, 2018)."""
    steps = np.arange(step_count)
    peak_step = _WARMUP_FRACTION * step_count - 1
    phases = np.interp(steps, [0, max(peak_step, 0), step_count - 1], [0, np.pi, 2 * np.pi])
    heights = (1 - np.cos(phases)) / 2
    min_rates = np.where(steps <= peak_step, _INITIAL_LEARNING_RATE, _FINAL_LEARNING_RATE)
    learning_rates = min_rates + heights * (_MAX_LEARNING_RATE - min_rates)
    return np.column_stack([learning_rates, 0.95 - 0.1 * heights]).tolist()


def fit_student(
    cohort: Cohort,
    x: np.ndarray,
    teacher_outputs: np.ndarray,
    hidden_widths: tuple[int, ...],
    knot_count: int,
    frequencies_per_scale: int,
    step_count: int,
    seed: int,
) -> tuple[NetWeights, str]:
    """Fit a network to `teacher_outputs` on `x`, and return its weights and link name."""
    rng = np.random.default_rng(seed)
    basis = StudentBasis(cohort, knot_count)
    areas = [
        (StudyArea(location, cohort.x[:, axes]), axes)
        for location, axes in get_location_columns(cohort.fields)
    ]
    offsets = np.concatenate(
        [x[:, :0], *(area.compute_offsets(x[:, axes]) for area, axes in areas)], 1
    )
    frequency_matrix = np.kron(np.eye(len(areas)), sample_frequencies(frequencies_per_scale, rng))
    target = _DistillationTarget(cohort, teacher_outputs)
    features = basis(x)
    points = offsets.astype(np.float32)
    student = Student(
        basis.monotone_constraints, frequency_matrix, hidden_widths, target.signs, rng
    )
    optimizer = AdamW(student.parameters, weight_decay=0.01)
    schedule = compute_one_cycle_schedule(step_count)
    with limit_blas_threads():
        for learning_rate, momentum in track_progress(schedule, "Distilling"):
            row_indexes = rng.integers(len(x), size=_BATCH_SIZE)
            student.store_gradients(
                features.take(row_indexes, 0).astype(np.float32, copy=False).T,
                points.take(row_indexes, 0).T,
                partial(target.compute_loss_gradient, row_indexes),
            )
            optimizer.update_parameters(learning_rate, momentum)
            student.enforce_monotonicity()
    layers = [
        (layer.weights.values.T.astype(float), layer.bias.values[:, 0].astype(float))
        for layer in student.layers
    ]
    layers[-1] = (layers[-1][0] * target.std, layers[-1][1] * target.std + target.mean)
    (first_weights, bias), *later_layers = layers
    fourier_weights, basis_weights = np.split(first_weights, [frequency_matrix.shape[1]])
    fourier_features = None
    if areas:
        radius_scales = np.concatenate([area.radii_per_degree for area, _ in areas])
        fourier_features = FourierFeatures(
            np.concatenate([area.center for area, _ in areas]),
            student.angle_layer.weights.values.T * radius_scales[:, None],
            student.angle_layer.bias.values[:, 0],
            fourier_weights,
        )
    tables = basis.build_lookup_tables(basis_weights)
    return NetWeights(basis.knots, tables, bias, later_layers, fourier_features), cohort.link


class _DistillationTarget:
    """The teacher's scores, standardized so that a nearly constant teacher is also fitted."""

    def __init__(self, cohort: Cohort, teacher_outputs: np.ndarray) -> None:
        self._link = NET_LINKS[cohort.link]
        scores = self._link.invert_outputs(teacher_outputs)
        self.signs = cohort.class_signs[-scores.shape[1] :]
        self._output_weights = cohort.output_weights.astype(np.float32)
        self.mean = scores.mean(0)
        self.std = float(scores.std(0).mean())
        self._mean = self.mean.astype(np.float32)
        self._outputs = teacher_outputs[:, -scores.shape[1] :].astype(np.float32)
        self._scores = ((scores - self.mean) / (self.std or 1)).astype(np.float32)
        self._error_scale = float(teacher_outputs.std(0).mean()) + 1e-9

    def compute_loss_gradient(
        self, row_indexes: np.ndarray, standardized_scores: np.ndarray
    ) -> np.ndarray:
        """Return the gradient of the loss for `standardized_scores`, the scores of `row_indexes`.

        The loss is the mean smooth L1 error of the probabilities, which the fidelity checks measure,
        plus a smaller term on `standardized_scores`, which fits the tails.
        """
        scores = standardized_scores * self.std + self._mean
        outputs = self._link.compute_outputs(scores)
        output_gradient = self._output_weights * _differentiate_smooth_l1(
            outputs - self._outputs.take(row_indexes, 0), 0.1 * self._error_scale
        )
        output_term = self._link.backpropagate(scores, outputs, output_gradient)
        score_term = _differentiate_smooth_l1(
            standardized_scores - self._scores.take(row_indexes, 0), 0.1
        )
        return (output_term * (self.std / self._error_scale) + 0.2 * score_term) / scores.size


def _differentiate_smooth_l1(errors: np.ndarray, quadratic_limit: float) -> np.ndarray:
    return np.minimum(np.maximum(errors / quadratic_limit, -1), 1)
