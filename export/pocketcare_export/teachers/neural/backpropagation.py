"""Dense layers with explicit gradients, and AdamW, for SEP and the student.

These networks are so small that torch's import and per-operation overhead cost several times their
arithmetic. Activations are float32 of shape [..., width, rows], so that elementwise loops run along
the longest axis. The tests compare every gradient with torch's autograd.
"""

from collections.abc import Sequence
from functools import lru_cache

import numpy as np

from ...utils.jit import jit_compile_fused

_SECOND_MOMENT_DECAY = 0.999
_EPSILON = 1e-8
# Smaller moments are flushed to zero, because arithmetic on subnormal numbers is slow.
_MIN_MOMENT = 1e-30
# Beyond this magnitude, a float32 sigmoid is saturated.
_MAX_LOGIT = 20
# Taylor coefficients of exp(x / 32), from the highest degree.
_EXP_COEFFICIENTS = tuple(
    np.float32(32.0**-degree / np.prod(np.arange(1, degree + 1))) for degree in range(6, -1, -1)
)


class Parameter:
    """Trainable float32 `values`, and the `gradient` of the loss in the last backward pass."""

    def __init__(self, initial_values: np.ndarray) -> None:
        self.values = initial_values.astype(np.float32)
        self.gradient = np.zeros_like(self.values)


class DenseLayer:
    """An affine layer. `weights` has shape [..., outputs, inputs], and `bias` [..., outputs, 1].

    It reads the features of `inputs` and then those of `constants`, which need no gradient. Passing
    them separately saves a concatenation.
    """

    def __init__(self, initial_weights: np.ndarray, initial_bias: np.ndarray) -> None:
        self.weights = Parameter(initial_weights)
        self.bias = Parameter(initial_bias)

    @property
    def parameters(self) -> tuple[Parameter, Parameter]:
        return self.weights, self.bias

    def __call__(self, inputs: np.ndarray, constants: np.ndarray | None = None) -> np.ndarray:
        outputs = self._apply_weights(inputs, constants)
        outputs += self.bias.values
        return outputs

    def apply_with_silu(
        self, inputs: np.ndarray, constants: np.ndarray | None = None
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return the SiLU, z * sigmoid(z), of each output z, and its derivative."""
        outputs = np.ascontiguousarray(self._apply_weights(inputs, constants))
        derivatives = np.empty_like(outputs)
        shape = self.bias.values.size, outputs.shape[-1]
        _apply_bias_and_silu(
            outputs.reshape(shape), self.bias.values.ravel(), derivatives.reshape(shape)
        )
        return outputs, derivatives

    def store_gradients(
        self, output_gradient: np.ndarray, inputs: np.ndarray, constants: np.ndarray | None = None
    ) -> None:
        """Set the gradients of `weights` and `bias` from `output_gradient`."""
        width = inputs.shape[-2]
        np.matmul(output_gradient, inputs.mT, out=self.weights.gradient[..., :width])
        if constants is not None:
            np.matmul(output_gradient, constants.mT, out=self.weights.gradient[..., width:])
        np.matmul(output_gradient, _get_ones(inputs.shape[-1]), out=self.bias.gradient)

    def backpropagate(
        self, output_gradient: np.ndarray, inputs: np.ndarray, constants: np.ndarray | None = None
    ) -> np.ndarray:
        """Call `store_gradients`, and return the gradient of `inputs`."""
        self.store_gradients(output_gradient, inputs, constants)
        return _multiply_matrices(self.weights.values[..., : inputs.shape[-2]].mT, output_gradient)

    def _apply_weights(self, inputs: np.ndarray, constants: np.ndarray | None) -> np.ndarray:
        weights = self.weights.values
        width = inputs.shape[-2]
        if constants is None or not constants.size:
            return weights @ inputs
        outputs = weights[..., width:] @ constants
        if width:
            outputs += weights[..., :width] @ inputs
        return outputs


@lru_cache(maxsize=1)
def _get_ones(row_count: int) -> np.ndarray:
    """Return a column of ones. A product with it sums rows several times faster than `sum`."""
    return np.ones((row_count, 1), np.float32)


def _multiply_matrices(left: np.ndarray, right: np.ndarray) -> np.ndarray:
    # numpy's matmul does not call BLAS for an outer product, and is slower than broadcasting.
    return left * right if left.shape[-1] == 1 else left @ right


@jit_compile_fused
def _apply_bias_and_silu(values: np.ndarray, bias: np.ndarray, derivatives: np.ndarray) -> None:
    """Replace `values`, [units, rows], with silu(`values` + `bias`), and write its `derivatives`.

    It uses exp(z) = exp(z / 32) ** 32 and a polynomial, since a call to libm does not vectorize.
    """
    one = np.float32(1)
    limit = np.float32(_MAX_LOGIT)
    for unit_index in range(values.shape[0]):
        unit_bias = bias[unit_index]
        for row_index in range(values.shape[1]):
            logit = values[unit_index, row_index] + unit_bias
            exponent = min(max(-logit, -limit), limit)
            exponential = np.float32(0)
            for degree_index in range(len(_EXP_COEFFICIENTS)):
                exponential = exponential * exponent + _EXP_COEFFICIENTS[degree_index]
            for _ in range(5):
                exponential *= exponential
            sigmoid = one / (one + exponential)
            output = logit * sigmoid
            values[unit_index, row_index] = output
            derivatives[unit_index, row_index] = sigmoid + output * (one - sigmoid)


class AdamW:
    """AdamW with torch's defaults. It moves `parameters` into one buffer, to update all at once."""

    def __init__(self, parameters: Sequence[Parameter], weight_decay: float) -> None:
        self._values = np.concatenate([parameter.values.ravel() for parameter in parameters])
        self._gradient, self._mean, self._mean_square = np.zeros((3, len(self._values)), np.float32)
        self._weight_decay = weight_decay
        self._step_count = 0
        start = 0
        for parameter in parameters:
            indexes = slice(start, start + parameter.values.size)
            parameter.gradient = self._gradient[indexes].reshape(parameter.values.shape)
            parameter.values = self._values[indexes].reshape(parameter.values.shape)
            start = indexes.stop

    def update_parameters(self, learning_rate: float, momentum: float = 0.9) -> None:
        self._step_count += 1
        correction = (1 - _SECOND_MOMENT_DECAY**self._step_count) ** 0.5
        _apply_adamw(
            self._values,
            self._gradient,
            self._mean,
            self._mean_square,
            np.float32(momentum),
            np.float32(1 - learning_rate * self._weight_decay),
            np.float32(learning_rate * correction / (1 - momentum**self._step_count)),
            np.float32(_EPSILON * correction),
        )


@jit_compile_fused
def _apply_adamw(
    values: np.ndarray,
    gradient: np.ndarray,
    mean: np.ndarray,
    mean_square: np.ndarray,
    momentum: np.float32,
    shrinkage: np.float32,
    step_size: np.float32,
    epsilon: np.float32,
) -> None:
    zero = np.float32(0)
    min_moment = np.float32(_MIN_MOMENT)
    square_weight = np.float32(1 - _SECOND_MOMENT_DECAY)
    for index in range(len(values)):
        element = gradient[index]
        first_moment = element + momentum * (mean[index] - element)
        second_moment = mean_square[index] + square_weight * (
            element * element - mean_square[index]
        )
        mean[index] = first_moment if abs(first_moment) > min_moment else zero
        mean_square[index] = second_moment if second_moment > min_moment else zero
        values[index] = values[index] * shrinkage - step_size * first_moment / (
            np.sqrt(second_moment) + epsilon
        )
