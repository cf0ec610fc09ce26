"""A computation graph over float32 matrices [rows, width], lowered to ONNX and TFLite."""

from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np


class Value(NamedTuple):
    name: str
    width: int


class Operation(NamedTuple):
    kind: str
    inputs: tuple[Value, ...]
    output: Value
    constants: tuple[Any, ...]


@dataclass(frozen=True)
class ThresholdTrees:
    """Trees whose every split is `x[column] >= threshold`. A leaf is its own child."""

    roots: np.ndarray
    column: np.ndarray
    threshold: np.ndarray
    children: np.ndarray
    values: np.ndarray
    depth: int


class Graph:
    """A list of operations, the last of which produces the output."""

    def __init__(self, input_name: str, input_width: int, output_name: str) -> None:
        self.input = Value(input_name, input_width)
        self.output_name = output_name
        self.operations: list[Operation] = []

    def get_live_operations(self) -> list[Operation]:
        """Return the operations that the output depends on.

        tflite-runtime 2.8 crashes on a dead operation.
        """
        live_values = {self.operations[-1].output}
        live_operations = []
        for operation in reversed(self.operations):
            if operation.output in live_values:
                live_values.update(operation.inputs)
                live_operations.append(operation)
        return live_operations[::-1]

    def _append_operation(
        self, op_type: str, inputs: tuple[Value, ...], output_width: int, *constants: Any
    ) -> Value:
        output = Value(f"{op_type}{len(self.operations)}", output_width)
        self.operations.append(Operation(op_type, inputs, output, constants))
        return output

    def add_elementwise_op(self, op_type: str, x: Value, constant: Any = None) -> Value:
        """Add the elementwise operation `op_type` on `x`.

        Without `constant`: relu, sin, exp, log, tanh, softmax (per row). With a `constant` per
        column: add, mul, div, min, max, at_least (1 or 0, and 0 for NaN), fill_blank (`constant`
        where `x` is NaN).
        """
        if constant is None:
            return self._append_operation(op_type, (x,), x.width)
        return self._append_operation(
            op_type, (x,), x.width, np.asarray(constant, np.float32).reshape(-1)
        )

    def add_binary_op(self, op_type: str, left_operand: Value, right_operand: Value) -> Value:
        """Add the elementwise operation `op_type` on `left_operand` and `right_operand`.

        `op_type` is add, mul, div, min or max.
        """
        return self._append_operation(op_type, (left_operand, right_operand), left_operand.width)

    def add_gather(self, x: Value, column_indexes: Any) -> Value:
        return self._append_operation(
            "gather", (x,), len(column_indexes), np.asarray(column_indexes, np.int32)
        )

    def add_concat(self, *operands: Value) -> Value:
        return self._append_operation(
            "concat", operands, sum(operand.width for operand in operands)
        )

    def add_dense_layer(
        self, x: Value, weights: np.ndarray, scale: Any = 1, bias: Any = 0
    ) -> Value:
        """Add `x @ (weights * scale) + bias`. `weights` is int8 or float; activations are float."""
        width = weights.shape[1]
        weights = weights if weights.dtype == np.int8 else weights.astype(np.float32)
        scale, bias = (np.broadcast_to(part, width).astype(np.float32) for part in (scale, bias))
        return self._append_operation("dense", (x,), width, weights, scale, bias)

    def add_trees(self, x: Value, trees: ThresholdTrees) -> Value:
        """Add an operation that sums the leaf values of `trees`. `x` must not contain NaN."""
        return self._append_operation("trees", (x,), trees.values.shape[1], trees)
