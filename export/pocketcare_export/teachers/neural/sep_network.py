"""The SEP network and its gradients. Every array has a leading axis for the ensemble's members."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from ...spec.teachers import SepSettings
from ...utils.determinism import limit_blas_threads
from .backpropagation import AdamW, DenseLayer, Parameter
from .ensemble import MEMBER_COUNT, MonotoneSplines, TrainingConfig

# Number of distinct windows in the pool of latent noise.
_NOISE_WINDOW_COUNT = 1 << 17


class SepNetwork:
    """The SEP network, plus `splines`. Its input is the design matrix, then the location embeddings.

    `health_mask` selects the design matrix columns that the health encoder reads.
    """

    def __init__(
        self,
        health_mask: np.ndarray,
        splines: MonotoneSplines,
        settings: SepSettings,
        rng: np.random.Generator,
    ) -> None:
        def create_layer(input_width: int, output_width: int) -> DenseLayer:
            bound = max(input_width, 1) ** -0.5
            return DenseLayer(
                rng.uniform(-bound, bound, (MEMBER_COUNT, output_width, input_width)),
                np.zeros((MEMBER_COUNT, output_width, 1)),
            )

        width = settings.width
        design_width = len(health_mask)
        embedding_width = len(splines.input_mask) - design_width
        self.settings = settings
        self.splines = splines
        self.health_mask = health_mask.astype(np.float32)[:, None]
        self.health_encoder = create_layer(design_width, width)
        self.encoder = _Perceptron(
            create_layer(width + embedding_width, width), create_layer(width, 2 * settings.latent)
        )
        self.decoder = _Perceptron(
            create_layer(settings.latent, width), create_layer(width, design_width)
        )
        self.classifier = _Perceptron(
            create_layer(settings.latent, width), create_layer(width, len(splines.class_signs))
        )
        self.slopes = Parameter(splines.create_initial_slopes())

    @property
    def layer_parameters(self) -> list[Parameter]:
        layers = self.health_encoder, *self.encoder, *self.decoder, *self.classifier
        return [parameter for layer in layers for parameter in layer.parameters]

    def compute_latent_means(self, x: np.ndarray) -> np.ndarray:
        """Return the latent means for `x`, of shape [members, latent width, rows]."""
        design_columns, embedding = self._split_inputs(x)
        health, _ = self.health_encoder.apply_with_silu(design_columns * self.health_mask)
        return self.encoder.run_forward(health, embedding)[0][:, : self.settings.latent]

    def compute_scores(self, x: np.ndarray) -> np.ndarray:
        with limit_blas_threads():
            scores, _ = self.classifier.run_forward(self.compute_latent_means(x))
            self._add_splines(scores, x)
        return scores.mT

    def store_gradients(self, x: np.ndarray, y: np.ndarray, noise: np.ndarray) -> None:
        """Set each parameter's gradient, for the mean loss over the members and rows of `x`.

        The loss is the cross-entropy of `y`, plus the weighted mean squared reconstruction error
        and KL divergence. `noise` is standard normal, of shape [members, latent width, rows].
        """
        design_columns, embedding = self._split_inputs(x)
        health_inputs = design_columns * self.health_mask
        health, health_derivatives = self.health_encoder.apply_with_silu(health_inputs)
        distribution, backpropagate_encoder = self.encoder.run_forward(health, embedding)
        mean = distribution[:, : self.settings.latent]
        std = np.exp(distribution[:, self.settings.latent :] / 2)
        deviation = noise * std
        sample = mean + deviation

        reconstruction, backpropagate_decoder = self.decoder.run_forward(sample)
        reconstruction_scale = 2 * self.settings.reconstruction_weight / reconstruction.size
        sample_gradient = backpropagate_decoder(
            (reconstruction - design_columns) * reconstruction_scale
        )

        scores, backpropagate_classifier = self.classifier.run_forward(sample)
        ramps = self._add_splines(scores, x)
        score_gradient = _compute_cross_entropy_gradient(scores, y)
        sample_gradient += backpropagate_classifier(score_gradient)
        if ramps is not None:
            self.slopes.gradient[...] = (
                ramps @ score_gradient.mT * self.splines.class_signs * np.sign(self.slopes.values)
            )

        kl_scale = self.settings.kl_weight / y.size
        mean_gradient = sample_gradient + kl_scale * mean
        log_variance_gradient = (sample_gradient * deviation + kl_scale * (std * std - 1)) / 2
        health_gradient = backpropagate_encoder(
            np.concatenate([mean_gradient, log_variance_gradient], 1)
        )
        health_gradient *= health_derivatives
        self.health_encoder.store_gradients(health_gradient, health_inputs)

    def _split_inputs(self, x: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return the design matrix, without its constrained columns, and the embeddings of `x`."""
        design_width = len(self.health_mask)
        input_mask = self.splines.input_mask[:design_width, None]
        design_columns = np.multiply(x.mT[..., :design_width, :], input_mask, order="C")
        return design_columns, x.mT[..., design_width:, :]

    def _add_splines(self, scores: np.ndarray, x: np.ndarray) -> np.ndarray | None:
        """Add the splines of `x` to `scores`, and return their ramps, or None if there are none."""
        if not self.slopes.values.size:
            return None
        ramps = self.splines.compute_ramps(x)
        scores += (abs(self.slopes.values) * self.splines.class_signs).mT @ ramps
        return ramps


class _Perceptron(NamedTuple):
    """Two dense layers with a SiLU between them."""

    hidden_layer: DenseLayer
    output_layer: DenseLayer

    def run_forward(
        self, inputs: np.ndarray, constants: np.ndarray | None = None
    ) -> tuple[np.ndarray, Callable[[np.ndarray], np.ndarray]]:
        """Return the outputs, and a function that backpropagates their gradient.

        That function returns the gradient of `inputs`.
        """
        hidden, derivatives = self.hidden_layer.apply_with_silu(inputs, constants)

        def backpropagate(output_gradient: np.ndarray) -> np.ndarray:
            hidden_gradient = self.output_layer.backpropagate(output_gradient, hidden)
            hidden_gradient *= derivatives
            return self.hidden_layer.backpropagate(hidden_gradient, inputs, constants)

        return self.output_layer(hidden), backpropagate


def _compute_cross_entropy_gradient(scores: np.ndarray, y: np.ndarray) -> np.ndarray:
    """Return the gradient of the mean cross-entropy, for `scores` of [members, classes, rows]."""
    exponentials = np.exp(scores - scores.max(1, keepdims=True))
    is_label = y[:, None] == np.arange(scores.shape[1])[:, None]
    return (exponentials / exponentials.sum(1, keepdims=True) - is_label) / y.size


class SepTrainer:
    """The `Trainer` of a `SepNetwork`. `rng` draws the latent noise."""

    def __init__(self, model: SepNetwork, config: TrainingConfig, rng: np.random.Generator) -> None:
        self.model = model
        self._config = config
        self._rng = rng
        # Drawing new noise would take a tenth of a step, so each step reads a random window of one
        # pool. A batch's rows are random, so a row's noise still differs at each step.
        max_window_size = MEMBER_COUNT * model.settings.latent * config.batch_size
        self._noise_pool = rng.standard_normal(_NOISE_WINDOW_COUNT + max_window_size, np.float32)
        self._layer_optimizer = AdamW(model.layer_parameters, config.weight_decay)
        self._slope_optimizer = AdamW([model.slopes], config.weight_decay)

    def get_state(self) -> list[np.ndarray]:
        return [parameter.values for parameter in (*self.model.layer_parameters, self.model.slopes)]

    def run_training_step(self, x: np.ndarray, y: np.ndarray) -> None:
        start = self._rng.integers(_NOISE_WINDOW_COUNT)
        noise = self._noise_pool[start : start + y.size * self.model.settings.latent]
        self.model.store_gradients(x, y, noise.reshape(MEMBER_COUNT, -1, y.shape[1]))
        self._layer_optimizer.update_parameters(self._config.learning_rate)
        self._slope_optimizer.update_parameters(self._config.slope_learning_rate)
