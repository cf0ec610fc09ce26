"""Compare the explicit gradients and the optimizer of SEP and the student with torch's."""

from functools import partial
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from scipy.special import expit
from threadpoolctl import threadpool_limits
from torch.nn.functional import cross_entropy, silu, smooth_l1_loss

from pocketcare_export.data.table_dataset import load_dataset
from pocketcare_export.distillation import student as student_module
from pocketcare_export.findings import Findings
from pocketcare_export.spec.schema import parse_spec
from pocketcare_export.spec.teachers import SepSettings
from pocketcare_export.teachers.neural import sep
from pocketcare_export.teachers.neural.backpropagation import AdamW, DenseLayer, Parameter
from pocketcare_export.teachers.neural.ensemble import MEMBER_COUNT, MonotoneSplines
from pocketcare_export.teachers.neural.sep_network import SepNetwork
from support.factories import make_patient_spec, simulate_patients


class TorchParameters(dict):
    """A differentiable float64 copy of each `Parameter`."""

    def __init__(self, parameters):
        super().__init__(
            (parameter, torch.tensor(parameter.values).double().requires_grad_())
            for parameter in parameters
        )

    def apply_layer(self, layer, x):
        return self[layer.weights] @ x + self[layer.bias]

    def apply_perceptron(self, perceptron, x):
        hidden = silu(self.apply_layer(perceptron.hidden_layer, x))
        return self.apply_layer(perceptron.output_layer, hidden)

    def assert_gradients_match(self, loss):
        gradients = torch.autograd.grad(loss, list(self.values()))
        for parameter, expected in zip(self, gradients, strict=True):
            tolerance = 1e-4 * abs(expected.numpy()).max(initial=0)
            np.testing.assert_allclose(parameter.gradient, expected, atol=tolerance)


def test_silu_matches_exact_function_at_every_magnitude():
    x = np.append(np.linspace(-30, 30, 6001), [-1000, 1000]).astype(np.float32)[None]
    outputs, derivatives = DenseLayer(np.ones((1, 1)), np.zeros((1, 1))).apply_with_silu(x)
    sigmoid = expit(x.astype(float))
    np.testing.assert_allclose(outputs, x * sigmoid, rtol=1e-5, atol=1e-5)
    np.testing.assert_allclose(derivatives, sigmoid * (1 + x * (1 - sigmoid)), atol=1e-5)


def test_adamw_with_one_cycle_schedule_matches_torch():
    rng = np.random.default_rng(0)
    parameters = [Parameter(rng.normal(size=shape)) for shape in ((3, 4), (0, 2), (5,))]
    tensors = TorchParameters(parameters)
    optimizer = AdamW(parameters, weight_decay=0.1)
    torch_optimizer = torch.optim.AdamW(tensors.values(), weight_decay=0.1)
    scheduler = torch.optim.lr_scheduler.OneCycleLR(torch_optimizer, 0.01, 200, pct_start=0.1)
    for learning_rate, momentum in student_module.compute_one_cycle_schedule(200):
        for parameter, tensor in tensors.items():
            parameter.gradient[...] = rng.normal(size=tensor.shape)
            tensor.grad = torch.tensor(parameter.gradient).double()
        optimizer.update_parameters(learning_rate, momentum)
        torch_optimizer.step()
        scheduler.step()
    for parameter, tensor in tensors.items():
        np.testing.assert_allclose(parameter.values, tensor.detach(), atol=1e-5)


@pytest.mark.parametrize(
    ("directions", "embedding_width", "class_signs", "width"),
    [([0, 0, 0], 0, [-1, 1], 7), ([1, 0, -1], 6, [-1, 1, 1], 7), ([0, 1, 0], 2, [1, -1], 1)],
)
def test_sep_scores_and_gradients_match_torch(directions, embedding_width, class_signs, width):
    rng = np.random.default_rng(0)
    x = rng.normal(size=(MEMBER_COUNT, 20, 3 + embedding_width)).astype(np.float32)
    y = rng.integers(len(class_signs), size=(MEMBER_COUNT, 20))
    noise = rng.standard_normal((MEMBER_COUNT, 4, 20), np.float32)
    splines = MonotoneSplines(
        SimpleNamespace(directions=np.array(directions)), x.shape[2], np.array(class_signs)
    )
    settings = SepSettings(width=width, latent=4, reconstruction_weight=0.7, kl_weight=0.3)
    network = SepNetwork(np.array([True, True, False]), splines, settings, rng)
    tensors = TorchParameters([*network.layer_parameters, network.slopes])
    for parameter, tensor in tensors.items():
        parameter.values += rng.normal(0, 0.2, tensor.shape)
        tensor.data = torch.tensor(parameter.values).double()

    inputs = torch.tensor(x * splines.input_mask).double().mT
    health_inputs = inputs[:, :3] * torch.tensor(network.health_mask)
    health = silu(tensors.apply_layer(network.health_encoder, health_inputs))
    distribution = tensors.apply_perceptron(network.encoder, torch.cat([health, inputs[:, 3:]], 1))
    mean, log_variance = distribution.chunk(2, 1)
    sample = mean + torch.tensor(noise) * (log_variance / 2).exp()
    slopes = tensors[network.slopes].abs() * torch.tensor(class_signs)
    spline_scores = slopes.mT @ torch.tensor(splines.compute_ramps(x)).double()
    scores = tensors.apply_perceptron(network.classifier, sample) + spline_scores
    squared_errors = (tensors.apply_perceptron(network.decoder, sample) - inputs[:, :3]) ** 2
    divergences = (mean**2 + log_variance.exp() - 1 - log_variance).sum(1) / 2
    network.store_gradients(x, y, noise)
    tensors.assert_gradients_match(
        cross_entropy(scores, torch.tensor(y))
        + 0.7 * squared_errors.mean()
        + 0.3 * divergences.mean()
    )
    expected_scores = tensors.apply_perceptron(network.classifier, mean) + spline_scores
    np.testing.assert_allclose(network.compute_scores(x), expected_scores.detach().mT, atol=1e-4)


@pytest.mark.parametrize("location_count", [0, 1])
def test_student_gradients_match_torch(location_count):
    rng = np.random.default_rng(0)
    cohort = SimpleNamespace(
        link="softmax", class_signs=np.array([-1, 1, 1]), output_weights=np.array([0.5, 1, 2])
    )
    teacher_outputs = rng.dirichlet(np.ones(3), 40)
    target = student_module._DistillationTarget(cohort, teacher_outputs)
    frequency_matrix = rng.normal(size=(2 * location_count, 5 * location_count))
    student = student_module.Student(
        np.array([1, 0, -1, 0]), frequency_matrix, (8, 6), target.signs, rng
    )
    features = rng.standard_normal((4, 40), np.float32)
    offsets = rng.standard_normal((2 * location_count, 40), np.float32)
    student.store_gradients(features, offsets, partial(target.compute_loss_gradient, np.arange(40)))

    tensors = TorchParameters(student.parameters)
    angles = tensors.apply_layer(student.angle_layer, torch.tensor(offsets).double())
    hidden = torch.cat([angles.sin(), torch.tensor(features)])
    for index, layer in enumerate(student.layers):
        hidden = tensors.apply_layer(layer, hidden.relu() if index else hidden)
    outputs = (hidden.T * target.std + torch.tensor(target.mean)).softmax(1)
    scale = teacher_outputs.std(0).mean()
    errors = smooth_l1_loss(
        outputs, torch.tensor(teacher_outputs), reduction="none", beta=scale / 10
    )
    score_loss = smooth_l1_loss(hidden.T, torch.tensor(target._scores).double(), beta=0.1)
    tensors.assert_gradients_match(
        (errors * torch.tensor(cohort.output_weights)).mean() / scale + 0.2 * score_loss
    )


def test_sep_predictions_are_independent_of_blas_thread_count():
    spec = parse_spec(make_patient_spec())
    cohort = load_dataset(spec, simulate_patients(400), None, Findings()).teaching
    outputs = []
    for thread_count in (1, 2):
        with threadpool_limits(thread_count):
            outputs.append(sep.fit_teacher(cohort, SepSettings(width=96), 0).predict(cohort.x))
    np.testing.assert_array_equal(*outputs)
