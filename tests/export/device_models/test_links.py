import numpy as np
import pytest
import torch
from ai_edge_litert import schema_py_generated as schema
from scipy.special import logit

import pocketcare
from pocketcare.bundle.archive import read_bundle
from pocketcare.inference.backends import load_runtime
from pocketcare.inference.heads import apply_link
from pocketcare_export.codegen.lowering import build_model_graph
from pocketcare_export.codegen.onnx_file import serialize_onnx
from pocketcare_export.codegen.tflite_file import serialize_tflite
from pocketcare_export.data.table_dataset import load_dataset
from pocketcare_export.device_models.graph import Graph
from pocketcare_export.device_models.links import NET_LINKS
from pocketcare_export.device_models.serialized_model import SerializedModel
from pocketcare_export.findings import Findings
from pocketcare_export.recourse.torch_models import TorchNet
from pocketcare_export.spec.schema import parse_spec
from support.factories import make_patient_spec, make_random_net, simulate_patients
from support.released import FIXTURES


@pytest.mark.parametrize(
    ("name", "width", "signs", "compute_risk"),
    [
        ("logistic", 1, [1, -1], lambda outputs: outputs[:, 0]),
        ("softmax", 3, [-1, 1, 1], lambda outputs: 1 - outputs[:, 0]),
        ("hazard", 4, [1, 1, 0, 0], lambda outputs: 1 - outputs[:, 1]),
    ],
)
def test_link_implementations_match_sdk(name, width, signs, compute_risk):
    link = NET_LINKS[name]
    scores = np.random.default_rng(0).uniform(-3, 0, (50, width))
    outputs = apply_link(name, scores)
    tensor = torch.tensor(scores)
    np.testing.assert_allclose(apply_link(name, link.invert_outputs(outputs)), outputs)
    np.testing.assert_allclose(link.compute_outputs(scores), outputs[:, -width:])
    np.testing.assert_allclose(
        link.compute_log_odds(tensor, torch.tensor(signs).double()), logit(compute_risk(outputs))
    )
    graph = Graph("answers", width, link.output_name)
    rows = scores.astype(np.float32)
    link.add_to_graph(graph, graph.input)
    np.testing.assert_allclose(
        load_runtime("onnx", serialize_onnx(graph), rows)(rows), outputs, atol=1e-6
    )


@pytest.mark.parametrize(("name", "width"), [("logistic", 1), ("softmax", 3), ("hazard", 4)])
def test_link_gradient_matches_central_differences(name, width):
    link = NET_LINKS[name]
    scores, output_gradient, direction = np.random.default_rng(0).normal(size=(3, 50, width))
    scores[0] = 5  # above the maximum log hazard
    gradient = link.backpropagate(scores, link.compute_outputs(scores), output_gradient)
    upper, lower = (link.compute_outputs(scores + step * direction) for step in (1e-6, -1e-6))
    expected = ((upper - lower) / 2e-6 * output_gradient).sum(1)
    np.testing.assert_allclose((gradient * direction).sum(1), expected, atol=1e-7)


@pytest.mark.parametrize(
    "path", sorted(FIXTURES.with_name("format-2").glob("*.pcare")), ids=lambda path: path.stem
)
def test_tflite_graph_has_no_unused_outputs(path):
    """Check for unused tensors, which crash tflite-runtime 2.8 (otherwise seen only by `make compat`)."""
    bundle = read_bundle(path)
    model = SerializedModel(bundle.manifest["model"], bundle.arrays)
    tflite_bytes = serialize_tflite(build_model_graph(model, pocketcare.load(path)._scorer.fields))
    (graph,) = schema.ModelT.InitFromPackedBuf(tflite_bytes, 0).subgraphs
    consumed_tensors = {tensor for operator in graph.operators for tensor in operator.inputs}
    assert {operator.outputs[0] for operator in graph.operators} - consumed_tensors == set(
        graph.outputs
    )


def test_torch_net_gradient_at_a_knot_equals_the_forward_difference():
    cohort = load_dataset(
        parse_spec(make_patient_spec()), simulate_patients(300), None, Findings()
    ).teaching
    net = TorchNet(make_random_net(cohort, np.random.default_rng(0)), cohort)
    rows = torch.tensor(cohort.x[:20]).float()
    rows[:, 0] = cohort.inputs[0].seen[0]  # the first knot of age
    (gradients,) = torch.autograd.grad(net(rows.requires_grad_()).sum(), rows)
    step = torch.eye(rows.shape[1])[0] * 0.05
    differences = (net(rows + step) - net(rows)).detach() / 0.05
    assert differences.abs().median() > 1e-3
    assert (gradients[:, 0] - differences).abs().median() < 1e-4
