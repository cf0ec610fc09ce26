"""CounteRGAN: a residual generator and a discriminator, for both features and weekly plans."""

from collections.abc import Callable

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.functional import softplus

from pocketcare.bundle import GENERATOR_TEST_ARRAYS, Arrays

from ..codegen.lowering import add_dense_layers
from ..device_models.graph import Graph
from ..device_models.net_weights import quantize_layer
from .torch_models import UNBOUNDED, ChangeConstraints, to_tensor

LAYER_COUNT = 3
_HIDDEN_SIZE = 48


class ResidualGenerator(nn.Module):
    """Output each residual as a fraction of the column's permitted change.

    Immutability, direction and range constraints therefore hold by construction.
    """

    def __init__(self, constraints: ChangeConstraints) -> None:
        super().__init__()
        self.constraints = constraints
        column_count = len(constraints.scale)
        output_layer = nn.Linear(_HIDDEN_SIZE, column_count)
        output_layer.weight.data *= 0.02
        output_layer.bias.data = 0.02 * constraints.directions
        self.layers = nn.Sequential(
            nn.Linear(column_count, _HIDDEN_SIZE),
            nn.ReLU(),
            nn.Linear(_HIDDEN_SIZE, _HIDDEN_SIZE),
            nn.ReLU(),
            output_layer,
        )

    def forward(self, x: Tensor) -> Tensor:
        fraction = self.layers(self.constraints.standardize_features(x)).tanh()
        max_decrease, max_increase = self.constraints.compute_change_limits(x)
        residuals = fraction * torch.where(fraction > 0, max_increase, max_decrease)
        # Straight-through term: an output in a blocked direction still gets a gradient and can recover.
        return residuals + 0.1 * (fraction - fraction.detach()) * torch.where(
            fraction > 0, max_decrease * (max_increase == 0), max_increase * (max_decrease == 0)
        )


class CounteRGAN:
    """Train a residual generator against a discriminator with instance noise.

    The discriminator receives the first `discriminator_width` columns plus Gaussian noise of
    `noise_scale` standard deviations. Without noise, it could separate real integers from generated
    fractions.
    """

    def __init__(
        self,
        constraints: ChangeConstraints,
        discriminator_width: int,
        noise_scale: float,
        learning_rates: tuple[float, float],
        momentum: float,
    ) -> None:
        self.generator = ResidualGenerator(constraints)
        self._constraints = constraints
        self._discriminator_width = discriminator_width
        self._noise_scale = noise_scale
        self._discriminator = nn.Sequential(
            nn.Linear(discriminator_width, 32), nn.LeakyReLU(0.2), nn.Linear(32, 1)
        )
        self.optimizers = [
            torch.optim.Adam(network.parameters(), learning_rate, (momentum, 0.99), fused=True)
            for network, learning_rate in zip(
                (self.generator, self._discriminator), learning_rates, strict=True
            )
        ]

    def compute_discriminator_logits(self, rows: Tensor, add_noise: bool = True) -> Tensor:
        inputs = self._constraints.standardize_features(rows)[..., : self._discriminator_width]
        return self._discriminator(
            inputs + self._noise_scale * torch.randn_like(inputs) if add_noise else inputs
        )

    def run_training_step(
        self, rows: Tensor, real_rows: Tensor | None, compute_penalty: Callable[[Tensor], Tensor]
    ) -> None:
        """Update the generator and then the discriminator once.

        `compute_penalty` maps the residuals to the non-adversarial generator loss. The
        discriminator receives as many generated rows as `real_rows`, and is skipped if `real_rows`
        is None.
        """
        residuals = self.generator(rows)
        if real_rows is None:
            _step_optimizer(self.optimizers[0], compute_penalty(residuals))
            return
        generated_rows = (rows + residuals)[..., : real_rows.shape[-2], :]
        _step_optimizer(
            self.optimizers[0],
            softplus(-self.compute_discriminator_logits(generated_rows)).mean()
            + compute_penalty(residuals),
        )
        discriminator_losses = softplus(-self.compute_discriminator_logits(real_rows)) + softplus(
            self.compute_discriminator_logits(generated_rows.detach())
        )
        _step_optimizer(self.optimizers[1], discriminator_losses.mean())


def _step_optimizer(optimizer: torch.optim.Optimizer, loss: Tensor) -> None:
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()


def quantize_generator(
    generator: ResidualGenerator, array_prefix: str, self_test_inputs: np.ndarray
) -> tuple[Arrays, Graph]:
    """Quantize `generator` to int8 in place and return its bundle arrays and graph.

    The arrays are named with `array_prefix`, and include the expected outputs for
    `self_test_inputs`.
    """
    arrays: Arrays = {f"{array_prefix}.columns": generator.constraints.columns}
    layers = [layer for layer in generator.layers if isinstance(layer, nn.Linear)]
    for index, layer in enumerate(layers):
        weights, scale = quantize_layer(layer.weight.detach().numpy().T)
        layer_arrays = {"weights": weights, "scale": scale, "bias": layer.bias.detach().numpy()}
        arrays |= {
            f"{array_prefix}.{index}.{suffix}": array for suffix, array in layer_arrays.items()
        }
        layer.weight.data = to_tensor((weights * scale).T)
    with torch.no_grad():
        arrays |= zip(
            GENERATOR_TEST_ARRAYS[array_prefix],
            (self_test_inputs, generator(to_tensor(self_test_inputs)).numpy()),
            strict=True,
        )
    return arrays, _build_generator_graph(arrays, array_prefix)


def _build_generator_graph(arrays: Arrays, array_prefix: str) -> Graph:
    center, scale, lower_bound, upper_bound, max_change = arrays[f"{array_prefix}.columns"]
    graph = Graph("answers", len(center), "moves")
    apply = graph.add_elementwise_op
    x = graph.input
    standardized_x = apply("mul", apply("add", apply("fill_blank", x, center), -center), scale)
    standardized_x = apply("min", apply("max", standardized_x, -3), 3)
    fraction = apply(
        "tanh", add_dense_layers(graph, standardized_x, arrays, array_prefix, LAYER_COUNT)
    )
    max_increase = apply(
        "add", apply("mul", apply("fill_blank", x, 2 * UNBOUNDED), -1), upper_bound
    )
    max_decrease = apply("add", apply("fill_blank", x, -2 * UNBOUNDED), -lower_bound)
    residuals = [
        graph.add_binary_op(
            "mul", apply(operation, fraction, 0), apply("min", apply("relu", distance), max_change)
        )
        for operation, distance in (("max", max_increase), ("min", max_decrease))
    ]
    graph.add_binary_op("add", *residuals)
    return graph
