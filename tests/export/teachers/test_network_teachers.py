"""Test torch modules and ONNX files as teachers, against a logistic model computed in numpy."""

import subprocess
import sys
from copy import deepcopy

import numpy as np
import onnx
import pytest
import tomlkit
import torch
from onnx import helper, numpy_helper
from scipy.special import expit
from sklearn.linear_model import LogisticRegression
from torch import nn
from torch.nn.utils import prune

import pocketcare
from pocketcare_export import ExportError, SpecError
from pocketcare_export.cli import main as export_main
from support.user_models import (
    capture_teacher,
    make_admission_spec,
    simulate_admissions,
    write_csv,
)

# The order differs from the spec's, which is sorted. `ward` is a category with numeric codes.
COLUMNS = ["sbp", "hb", "ward", "age"]
WEIGHTS = np.array([0.04, -0.5, 0.01, 0.04])
BIAS = -3.5
ROWS = simulate_admissions(301)
LOGITS = ROWS[COLUMNS].to_numpy() @ WEIGHTS + BIAS


def make_spec(**overrides):
    return make_admission_spec(sorted(COLUMNS), teacher_columns=COLUMNS) | overrides


def assert_teacher_risk(directory, model, expected_risk, **spec_overrides):
    captured = capture_teacher(directory, make_spec(**spec_overrides), ROWS, model)
    for row_count in (len(ROWS), 2, 1):
        captured.assert_predictions_match(ROWS[:row_count], expected_risk[:row_count])


class LogisticModule(nn.Module):
    """Apply `head` to logits of shape [rows, 1]."""

    def __init__(self, head=torch.sigmoid, dtype=torch.float32):
        super().__init__()
        self.linear = nn.Linear(len(COLUMNS), 1, dtype=dtype)
        self.linear.load_state_dict(
            {"weight": torch.tensor(WEIGHTS[None]), "bias": torch.tensor([BIAS])}
        )
        self.head = head

    def forward(self, x):
        return self.head(self.linear(x))


def to_class_logits(logits):
    return torch.cat([-logits / 2, logits / 2], 1) + 0.3


@pytest.mark.parametrize(
    ("head", "teacher_output"),
    [
        (torch.sigmoid, None),
        (lambda logits: logits.sigmoid().squeeze(), None),
        (lambda logits: to_class_logits(logits).softmax(1), None),
        (lambda logits: to_class_logits(logits).softmax(1)[:, 1], None),
        (lambda logits: torch.cat([1 - logits.sigmoid(), logits.sigmoid()], 1), None),
        (lambda logits: to_class_logits(logits).log_softmax(1), None),
        (lambda logits: to_class_logits(logits).log_softmax(1), "logits"),
        (lambda logits: to_class_logits(logits).softmax(1).log(), None),
        (nn.LogSigmoid(), None),
        (lambda logits: 1 / (1 + (-logits).exp()), "probabilities"),
        (lambda logits: logits.flatten(), "logits"),
        (lambda logits: to_class_logits(logits).squeeze(), "logits"),
    ],
)
def test_module_output_is_converted_to_risk(tmp_path, head, teacher_output):
    overrides = {"teacher_output": teacher_output} if teacher_output else {}
    assert_teacher_risk(tmp_path, LogisticModule(head), expit(LOGITS), **overrides)


def test_module_with_three_classes_gives_softmax_of_logits(tmp_path):
    module = LogisticModule(lambda logits: logits * torch.tensor([-1.0, 0, 1]))
    rows = ROWS.assign(died=np.digitize(LOGITS + np.sin(np.arange(len(ROWS))), [-1.3, 0]))
    outcome = {"column": "died", "bad": [2], "values": [0, 1, 2], "threshold": 0.3}
    spec = make_spec(outcome=outcome, teacher_output="logits")
    odds = np.exp(np.outer(LOGITS, [-1, 0, 1]))
    captured = capture_teacher(tmp_path, spec, rows, module)
    captured.assert_predictions_match(rows, odds / odds.sum(1, keepdims=True))


def test_logits_within_unit_interval_require_declaration(tmp_path):
    module = LogisticModule(lambda logits: logits / 20 + 0.5)
    assert abs(LOGITS / 20).max() < 0.5
    with pytest.raises(SpecError, match='teacher_output = "logits"'):
        capture_teacher(tmp_path, make_spec(), ROWS, module)
    assert_teacher_risk(tmp_path, module, expit(LOGITS / 20 + 0.5), teacher_output="logits")


@pytest.mark.parametrize(
    ("model", "overrides", "message"),
    [
        (LogisticModule(), {"teacher_output": "logits"}, "gives probabilities"),
        (LogisticModule(nn.LogSigmoid()), {"teacher_output": "logits"}, "gives log_prob"),
        (LogisticModule(nn.Identity()), {"teacher_output": "probabilities"}, "from 0 to 1"),
        (LogisticModule(to_class_logits), {}, "teacher_output"),
        (LogisticModule(lambda logits: (logits, logits)), {}, "one tensor"),
        (LogisticModule(lambda logits: (logits - logits.mean()).sigmoid()), {}, "other rows"),
        (LogisticModule(), {"teacher_columns": COLUMNS[:3]}, "failed on a tensor"),
        (LogisticModule(), {"teacher_columns": None}, "teacher_columns"),
        (LogisticRegression(), {"teacher_output": "logits"}, "applies only"),
    ],
)
def test_invalid_module_or_declaration_is_rejected(tmp_path, model, overrides, message):
    spec = {key: value for key, value in make_spec(**overrides).items() if value is not None}
    with pytest.raises(ExportError, match=message):
        capture_teacher(tmp_path, spec, ROWS, model)


def test_module_runs_in_evaluation_mode_and_is_not_modified(tmp_path):
    module = nn.Sequential(nn.BatchNorm1d(4, eps=1e-12), nn.Dropout(0.5), LogisticModule())
    module[2].eval().requires_grad_(False)
    module.steps = 10
    state = deepcopy(module.state_dict())
    assert_teacher_risk(tmp_path, module, expit(LOGITS))
    assert [layer.training for layer in (module, *module)] == [True, True, True, False]
    assert [value.requires_grad for value in module.parameters()] == [True, True, False, False]
    torch.testing.assert_close(module.state_dict(), state, atol=0, rtol=0)


@pytest.mark.parametrize("dtype", [torch.float64, torch.float16, torch.bfloat16])
def test_module_of_any_float_dtype_gets_unrounded_inputs(tmp_path, dtype):
    module = LogisticModule(dtype=dtype)
    weights = module.linear.weight.detach().double().numpy()[0]
    assert_teacher_risk(tmp_path, module, expit(ROWS[COLUMNS].to_numpy() @ weights + BIAS))
    assert module.linear.weight.dtype == dtype


def test_pruned_and_exported_modules_are_accepted(tmp_path):
    pruned_module = LogisticModule()
    prune.identity(pruned_module.linear, "weight")
    exported_program = torch.export.export(
        LogisticModule(), (torch.ones(2, 4),), dynamic_shapes=[{0: torch.export.Dim("rows")}]
    )
    for module in (pruned_module, exported_program.module()):
        assert_teacher_risk(tmp_path, module, expit(LOGITS))


def test_module_that_takes_dataframe_needs_no_column_order(tmp_path):
    class FrameModule(LogisticModule):
        def forward(self, frame):
            return super().forward(torch.tensor(frame[COLUMNS].to_numpy(np.float32)))

    captured = capture_teacher(tmp_path, make_admission_spec(), ROWS, FrameModule())
    captured.assert_predictions_match(ROWS, expit(LOGITS))


def test_module_gets_nan_only_if_it_accepts_missing_values(tmp_path):
    class ImputingModule(LogisticModule):
        def forward(self, x):
            return super().forward(x.nan_to_num(7))

    rows = ROWS.assign(hb=ROWS.hb.mask(ROWS.index % 5 == 0))
    captured = capture_teacher(tmp_path, make_spec(), rows, ImputingModule())
    captured.assert_predictions_match(rows, expit(rows[COLUMNS].fillna(7) @ WEIGHTS + BIAS))
    fields = capture_teacher(tmp_path, make_spec(), rows, LogisticModule()).cohort.inputs
    (field,) = (field for field in fields if field.name == "hb")
    assert field.fallback == pytest.approx(rows.hb.median(), abs=0.2)


def test_module_rejects_text_category_by_name(tmp_path):
    spec = make_admission_spec(teacher_columns=["sbp", "hb", "drinks", "age"])
    with pytest.raises(ExportError, match="drinks has the value"):
        capture_teacher(tmp_path, spec, ROWS, LogisticModule())


def test_wrapping_function_does_not_import_torch():
    code = (
        "import sys; from types import SimpleNamespace as Spec;"
        "from pocketcare_export.teachers.user_model.selection import wrap_user_model;"
        "wrap_user_model(abs, Spec(outcome=Spec(horizon=None), events=None, teacher_output=None), None);"
        "sys.exit('torch' in sys.modules)"
    )
    subprocess.run([sys.executable, "-c", code], check=True)


def create_onnx_model(input_batch_size="rows", reshape_target=(-1, 1), activation="Sigmoid"):
    graph = helper.make_graph(
        [
            helper.make_node("Gemm", ["x", "weights", "bias"], ["logits"]),
            helper.make_node(activation, ["logits"], ["activations"]),
            helper.make_node("Reshape", ["activations", "shape"], ["output"]),
        ],
        "logistic",
        [helper.make_tensor_value_info("x", onnx.TensorProto.FLOAT, [input_batch_size, 4])],
        [helper.make_tensor_value_info("output", onnx.TensorProto.FLOAT, None)],
        [
            numpy_helper.from_array(np.float32(WEIGHTS[:, None]), "weights"),
            numpy_helper.from_array(np.float32([BIAS]), "bias"),
            numpy_helper.from_array(np.array(reshape_target, np.int64), "shape"),
        ],
    )
    return helper.make_model(graph, ir_version=9, opset_imports=[helper.make_opsetid("", 18)])


@pytest.mark.parametrize(
    ("input_batch_size", "reshape_target"),
    [
        (1, (1, 1)),
        (1, ()),
        (7, (7,)),
        (1000, (1000, 1)),
        ("rows", (1, 1)),
        ("rows", (2, 1)),
        ("rows", (32, -1)),
        ("rows", (1, -1)),
    ],
)
def test_onnx_model_with_fixed_batch_size_predicts_any_row_count(
    tmp_path, input_batch_size, reshape_target
):
    onnx.save(create_onnx_model(input_batch_size, reshape_target), path := tmp_path / "model.onnx")
    assert_teacher_risk(tmp_path, path, expit(LOGITS))


def test_onnx_model_that_ends_in_linear_layer_requires_declaration(tmp_path):
    onnx.save(create_onnx_model(activation="Identity"), path := tmp_path / "model.onnx")
    with pytest.raises(SpecError, match='teacher_output = "logits"'):
        capture_teacher(tmp_path, make_spec(), ROWS, path)
    assert_teacher_risk(tmp_path, path, expit(LOGITS), teacher_output="logits")


def test_onnx_scale_is_inferred_through_logarithm_and_bias(tmp_path):
    path = tmp_path / "model.onnx"
    model = create_onnx_model()
    model.graph.node[-1].CopyFrom(helper.make_node("Log", ["activations"], ["output"]))
    onnx.save(model, path)
    assert_teacher_risk(tmp_path, path, expit(LOGITS))
    model.graph.node[-1].CopyFrom(helper.make_node("Div", ["logits", "bias"], ["output"]))
    onnx.save(model, path)
    with pytest.raises(SpecError, match="scale of your model's output is unknown"):
        capture_teacher(tmp_path, make_spec(), ROWS, path)


def save_with_external_weights(model_path, location):
    """Save a model whose weights refer to `location`, and return the bytes that belong there."""
    model = create_onnx_model()
    weights = model.graph.initializer[0]
    weight_bytes = weights.raw_data
    weights.ClearField("raw_data")
    weights.data_location = onnx.TensorProto.EXTERNAL
    weights.external_data.add(key="location", value=location)
    model_path.parent.mkdir(exist_ok=True)
    model_path.write_bytes(model.SerializeToString())
    return weight_bytes


@pytest.mark.usefixtures("fast_distillation")
def test_cli_reads_external_data_beside_relative_model_path(tmp_path, monkeypatch):
    model_path = tmp_path / "models" / "net.onnx"
    weight_bytes = save_with_external_weights(model_path, "net.onnx.data")
    model_path.with_name("net.onnx.data").write_bytes(weight_bytes)
    (tmp_path / "spec.toml").write_text(tomlkit.dumps(make_spec()))
    write_csv(tmp_path, ROWS)
    monkeypatch.chdir(tmp_path)
    arguments = "build spec.toml --data rows.csv --teacher models/net.onnx -o net.pcare --no-report"
    assert not export_main(arguments.split())
    risk = pocketcare.load("net.pcare").predict_many(ROWS[COLUMNS]).risk
    assert abs(risk - expit(LOGITS)).mean() < 0.02


@pytest.mark.parametrize(
    "location",
    ["outside.bin", "../outside.bin", "{root}/outside.bin", "link", "parent/outside.bin"],
)
def test_onnx_external_data_outside_model_directory_is_rejected(tmp_path, monkeypatch, location):
    model_path = tmp_path / "models" / "net.onnx"
    weight_bytes = save_with_external_weights(model_path, location.format(root=tmp_path))
    (tmp_path / "outside.bin").write_bytes(weight_bytes)
    model_path.with_name("link").symlink_to(tmp_path / "outside.bin")
    model_path.with_name("parent").symlink_to(tmp_path)
    monkeypatch.chdir(tmp_path)
    with pytest.raises(ExportError, match="regular file in the model's directory"):
        capture_teacher(tmp_path, make_spec(), ROWS, model_path)
