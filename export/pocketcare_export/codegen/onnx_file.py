"""Serialize a computation graph as an ONNX model."""

from typing import Any

import numpy as np
from onnx import TensorProto, helper, numpy_helper

from ..device_models.graph import Graph, Operation, ThresholdTrees

# Pinned, because the onnx package's defaults are newer than runtimes accept.
_OPSETS = {"": 15, "ai.onnx.ml": 3}
_IR_VERSION = 8


def serialize_onnx(graph: Graph) -> bytes:
    writer = _OnnxWriter()
    for operation in graph.operations:
        writer.lower_operation(operation)
    output = graph.operations[-1].output
    writer.nodes[-1].output[0] = graph.output_name
    value_infos = [
        [helper.make_tensor_value_info(name, TensorProto.FLOAT, ["rows", width])]
        for name, width in (graph.input, (graph.output_name, output.width))
    ]
    model = helper.make_model(
        helper.make_graph(
            writer.nodes, "pocketcare", value_infos[0], value_infos[1], writer.constants
        ),
        opset_imports=[helper.make_opsetid(*pair) for pair in _OPSETS.items()],
        ir_version=_IR_VERSION,
        producer_name="pocketcare",
    )
    return model.SerializeToString()


class _OnnxWriter:
    def __init__(self) -> None:
        self.nodes: list[Any] = []
        self.constants: list[TensorProto] = []

    def add_node(self, op_type: str, *inputs: str | np.ndarray, **attributes: Any) -> str:
        names = []
        for source in inputs:
            if not isinstance(source, str):
                self.constants.append(numpy_helper.from_array(source, f"c{len(self.constants)}"))
            names.append(source if isinstance(source, str) else self.constants[-1].name)
        self.nodes.append(helper.make_node(op_type, names, [f"t{len(self.nodes)}"], **attributes))
        return self.nodes[-1].output[0]

    def lower_operation(self, operation: Operation) -> None:
        x, *other_inputs = [value.name for value in operation.inputs]
        constants = operation.constants
        match operation.kind:
            case "gather":
                self.add_node("Gather", x, constants[0], axis=1)
            case "concat":
                self.add_node("Concat", x, *other_inputs, axis=1)
            case "fill_blank":
                self.add_node("Where", self.add_node("IsNaN", x), constants[0], x)
            case "at_least":
                comparison = self.add_node("GreaterOrEqual", x, constants[0])
                self.add_node("Cast", comparison, to=TensorProto.FLOAT)
            case "dense":
                weights = self.add_node("Cast", constants[0], to=TensorProto.FLOAT)
                self.add_node("Gemm", x, self.add_node("Mul", weights, constants[1]), constants[2])
            case "trees":
                attributes = _build_tree_attributes(constants[0])
                self.add_node("TreeEnsembleRegressor", x, domain="ai.onnx.ml", **attributes)
            case kind:
                self.add_node(kind.capitalize(), x, *other_inputs, *constants)
        self.nodes[-1].output[0] = operation.output.name


def _build_tree_attributes(trees: ThresholdTrees) -> dict[str, Any]:
    nodes = np.arange(len(trees.column))
    tree_ids = trees.roots.searchsorted(nodes, "right") - 1
    is_leaf = trees.children[:, 0] == nodes
    node_ids = nodes - trees.roots[tree_ids]
    left, right = np.where(is_leaf, 0, node_ids[trees.children].T)
    # A multiclass booster's leaf has one class's value; zeros need no entry.
    has_entry = (trees.values != 0) | (is_leaf & ~trees.values.any(1))[:, None]
    leaves, targets = np.nonzero(has_entry)
    return {
        "n_targets": trees.values.shape[1],
        "nodes_treeids": tree_ids.tolist(),
        "nodes_nodeids": node_ids.tolist(),
        "nodes_featureids": trees.column.tolist(),
        "nodes_values": np.where(is_leaf, 0, trees.threshold).tolist(),
        "nodes_modes": np.where(is_leaf, "LEAF", "BRANCH_LT").tolist(),
        "nodes_truenodeids": left.tolist(),
        "nodes_falsenodeids": right.tolist(),
        "target_treeids": tree_ids[leaves].tolist(),
        "target_nodeids": node_ids[leaves].tolist(),
        "target_ids": targets.tolist(),
        "target_weights": trees.values[leaves, targets].tolist(),
    }
