"""Load a CounteRGAN generator, which proposes a counterfactual in one forward pass."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial
from itertools import cycle
from operator import mul
from typing import TYPE_CHECKING, Any

from ..bundle.archive import GENERATOR_TEST_ARRAYS, check_self_test
from ..bundle.arrays import ArrayMapping, get_tensor, list_layers
from ..core.dense import Mlp
from ..core.generator import GeneratorKernel

if TYPE_CHECKING:
    import numpy as np


class Generator:
    def __init__(
        self,
        arrays: ArrayMapping,
        generator_name: str,
        layer_count: int,
        backend: str = "numpy",
        model_bytes: bytes = b"",
    ) -> None:
        """Load `generator_name`, a key of `GENERATOR_TEST_ARRAYS`, from `arrays` and run its
        self-test.

        A `backend` other than "numpy" requires `model_bytes`.
        """
        _, (_, column_count), columns = get_tensor(arrays, f"{generator_name}.columns")
        inputs_name, moves_name = GENERATOR_TEST_ARRAYS[generator_name]
        mlp = Mlp(column_count, list_layers(arrays, generator_name, layer_count))
        self._predict_moves: Callable[[Any], Sequence[float]] = GeneratorKernel(
            mlp, columns
        ).predict_moves
        if backend != "numpy":
            from .backends import load_runtime, run_on_flat_rows

            runtime = load_runtime(backend, model_bytes, arrays[inputs_name].astype("f4"))
            self._predict_moves = partial(run_on_flat_rows, runtime, column_count)
        # Moves are in each column's unit, so scale them before comparing.
        scales = columns[column_count : 2 * column_count]
        actual_moves = self._predict_moves(get_tensor(arrays, inputs_name).values)
        check_self_test(
            list(map(mul, actual_moves, cycle(scales))),
            list(map(mul, get_tensor(arrays, moves_name).values, cycle(scales))),
            backend,
        )

    def __call__(self, x: np.ndarray) -> np.ndarray:
        """Return the encoded rows `x` with the proposed moves applied, neither rounded nor validated."""
        return (x.ravel() + self._predict_moves(x.ravel())).reshape(x.shape)
