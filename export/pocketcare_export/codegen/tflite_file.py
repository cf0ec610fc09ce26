"""Serialize a computation graph as TFLite, using only tflite-runtime 2.8 operators."""

from typing import Any

import flatbuffers
import numpy as np
from ai_edge_litert import schema_py_generated as schema

from ..device_models.graph import Graph, Operation, ThresholdTrees

_TENSOR_TYPES = {"float32": "FLOAT32", "int32": "INT32", "int8": "INT8", "bool": "BOOL"}
_OPERATOR_NAMES = {"min": "MINIMUM", "max": "MAXIMUM"}


def serialize_tflite(graph: Graph) -> bytes:
    writer = _TfliteWriter()
    tensors = {graph.input.name: writer.add_tensor((-1, graph.input.width), "float32")}
    for operation in graph.get_live_operations():
        inputs = [tensors[value.name] for value in operation.inputs]
        tensors[operation.output.name] = writer.lower_operation(operation, *inputs)
    output = tensors[graph.operations[-1].output.name]
    writer.tensors[0].name = graph.input.name
    writer.tensors[output].name = graph.output_name
    subgraph = schema.SubGraphT(
        tensors=writer.tensors, inputs=[0], outputs=[output], operators=writer.operators
    )
    codes = [
        schema.OperatorCodeT(
            deprecatedBuiltinCode=min(code, 127), builtinCode=code, version=version
        )
        for code, version in writer.operator_codes
    ]
    model = schema.ModelT(
        version=3, operatorCodes=codes, subgraphs=[subgraph], buffers=writer.buffers
    )
    builder = flatbuffers.Builder()
    builder.Finish(model.Pack(builder), file_identifier=b"TFL3")
    return bytes(builder.Output())


class _TfliteWriter:
    def __init__(self) -> None:
        self.tensors: list[Any] = []
        self.operators: list[Any] = []
        self.buffers = [schema.BufferT()]
        self.operator_codes: list[tuple[int, int]] = []

    def add_tensor(self, shape: tuple[int, ...], dtype: str) -> int:
        """Add a tensor and return its index. In `shape`, -1 is the batch dimension."""
        tensor_type = getattr(schema.TensorType, _TENSOR_TYPES[dtype])
        sizes = [1 if size < 0 else size for size in shape]
        self.tensors.append(
            schema.TensorT(shape=sizes, shapeSignature=list(shape), type=tensor_type)
        )
        return len(self.tensors) - 1

    def add_constant(self, array: np.ndarray) -> int:
        index = self.add_tensor(array.shape, array.dtype.name)
        self.tensors[index].buffer = len(self.buffers)
        self.buffers.append(schema.BufferT(data=np.frombuffer(array.tobytes(), np.uint8)))
        return index

    def add_operator(
        self,
        operator_name: str,
        inputs: list[Any],
        shape: tuple[int, ...],
        dtype: str = "float32",
        options: Any = None,
        version: int = 1,
    ) -> int:
        code = (getattr(schema.BuiltinOperator, operator_name), version)
        if code not in self.operator_codes:
            self.operator_codes.append(code)
        indexes = [
            source if isinstance(source, int) else self.add_constant(source) for source in inputs
        ]
        output = self.add_tensor(shape, dtype)
        operator = schema.OperatorT(self.operator_codes.index(code), indexes, [output])
        if options is not None:
            operator.builtinOptions = options
            operator.builtinOptionsType = getattr(
                schema.BuiltinOptions, type(options).__name__[:-1]
            )
        self.operators.append(operator)
        return output

    def lower_operation(self, operation: Operation, x: int, *other_inputs: int) -> int:
        shape = (-1, operation.output.width)
        constants = operation.constants
        match operation.kind:
            case "gather":
                return self.add_gather(x, constants[0], shape, axis=1)
            case "concat":
                options = schema.ConcatenationOptionsT(axis=1)
                return self.add_operator(
                    "CONCATENATION", [x, *other_inputs], shape, options=options
                )
            case "fill_blank":
                is_present = self.add_operator("EQUAL", [x, x], shape, "bool")
                return self.add_operator("SELECT_V2", [is_present, x, constants[0]], shape)
            case "at_least":
                return self.add_greater_equal(x, constants[0], shape, "float32")
            case "softmax":
                return self.add_operator(
                    "SOFTMAX", [x], shape, options=schema.SoftmaxOptionsT(beta=1.0)
                )
            case "dense":
                return self.add_dense(x, shape, *constants)
            case "trees":
                return self.add_trees(x, constants[0])
            case kind:
                return self.add_operator(
                    _OPERATOR_NAMES.get(kind, kind.upper()), [x, *other_inputs, *constants], shape
                )

    def add_gather(
        self,
        input_tensor: Any,
        index_tensor: Any,
        shape: tuple[int, ...],
        dtype: str = "float32",
        **gather_options: int,
    ) -> int:
        return self.add_operator(
            "GATHER",
            [input_tensor, index_tensor],
            shape,
            dtype,
            schema.GatherOptionsT(**gather_options),
        )

    def add_greater_equal(self, x: int, bound: Any, shape: tuple[int, ...], dtype: str) -> int:
        comparison = self.add_operator("GREATER_EQUAL", [x, bound], shape, "bool")
        return self.add_operator("CAST", [comparison], shape, dtype)

    def add_dense(
        self, x: int, shape: tuple[int, ...], weights: np.ndarray, scale: Any, bias: Any
    ) -> int:
        matrix = self.add_constant(np.ascontiguousarray(weights.T))
        if weights.dtype == np.int8:
            # Old runtimes silently miscompute per-channel scales, so apply `scale` in a separate MUL.
            unit_quantization = schema.QuantizationParametersT(scale=[1.0], zeroPoint=[0])
            self.tensors[matrix].quantization = unit_quantization
            matrix = self.add_operator("DEQUANTIZE", [matrix], weights.T.shape, version=2)
        inputs = [x, matrix, np.zeros_like(bias)]
        options = schema.FullyConnectedOptionsT()
        product = self.add_operator("FULLY_CONNECTED", inputs, shape, options=options)
        return self.add_operator(
            "ADD", [self.add_operator("MUL", [product, scale], shape), bias], shape
        )

    def add_trees(self, x: int, trees: ThresholdTrees) -> int:
        """Add operators that traverse all `trees` in parallel, one level at a time."""
        shape = (-1, len(trees.roots))
        column = self.add_constant(trees.column.astype(np.int32))
        threshold = self.add_constant(trees.threshold)
        children = self.add_constant(trees.children.astype(np.int32).ravel())
        # A comparison that is never true gives zeros with as many rows as the input.
        placeholder = self.add_gather(x, np.zeros(len(trees.roots), np.int32), shape, axis=1)
        zeros = self.add_greater_equal(placeholder, np.array([np.inf], np.float32), shape, "int32")
        node_indexes = self.add_operator(
            "ADD", [zeros, trees.roots.astype(np.int32)], shape, "int32"
        )
        for _ in range(trees.depth):
            columns = self.add_gather(column, node_indexes, shape, "int32")
            values = self.add_gather(x, columns, shape, axis=1, batchDims=1)
            goes_right = self.add_greater_equal(
                values, self.add_gather(threshold, node_indexes, shape), shape, "int32"
            )
            child_offsets = self.add_operator("ADD", [node_indexes, node_indexes], shape, "int32")
            child_indexes = self.add_operator("ADD", [child_offsets, goes_right], shape, "int32")
            node_indexes = self.add_gather(children, child_indexes, shape, "int32")
        width = trees.values.shape[1]
        leaves = self.add_gather(trees.values, node_indexes, (*shape, width))
        inputs = [leaves, np.array([1], np.int32)]
        return self.add_operator("SUM", inputs, (-1, width), options=schema.ReducerOptionsT())
