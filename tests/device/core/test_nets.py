import numpy as np
import pytest

from device.core.assertions import assert_batch_invariant, list_memory_layouts
from device.core.factories import (
    LOCATION,
    MAX_ROWS,
    NET_FIELDS,
    load_net,
    make_layers,
    make_net,
    make_net_rows,
)
from device.core.oracles import nets as oracle
from pocketcare.core.dense import Mlp, multiply_matrices
from pocketcare.core.generator import GeneratorKernel

NETS = {
    "one layer": (NET_FIELDS, [1]),
    "one layer with several outputs": (NET_FIELDS, [19]),
    "one column": (NET_FIELDS[1:2], [3, 1]),
    "whole panels": (NET_FIELDS, [32, 16, 1]),
    "partial panels": (NET_FIELDS, [17, 33, 15, 3]),
    "one location": ((LOCATION, *NET_FIELDS), [20, 2], 7),
    "two locations": ((NET_FIELDS[0], LOCATION, NET_FIELDS[2], LOCATION), [5, 40, 1], 8),
}


@pytest.fixture(params=NETS)
def net(request):
    """Return the arrays, the fields, the model and input rows."""
    rng = np.random.default_rng(list(NETS).index(request.param))
    fields = NETS[request.param][0]
    arrays = make_net(rng, *NETS[request.param])
    return arrays, fields, load_net(arrays, fields), make_net_rows(rng, arrays)


def test_scores_match_oracle(net):
    arrays, fields, model, x = net
    expected_scores = [oracle.score_row(arrays, fields, row) for row in x]
    np.testing.assert_allclose(model.score_batch(x), expected_scores, rtol=0, atol=1e-5)


def test_scores_are_batch_invariant(net):
    _, _, model, x = net
    assert_batch_invariant(model.score_batch, x)


def test_parts_of_different_rows_sum_to_scores_of_mixed_rows(net):
    _, fields, model, x = net
    field_mask = np.arange(len(fields)) % 2 == 0
    column_mask = field_mask.repeat([len(field.inputs) for field in fields])
    parts = model.compute_parts(x)
    scores = model.score_part_sums(np.where(field_mask[:, None], parts, parts[::-1]).sum(1))
    expected_scores = model.score_batch(np.where(column_mask, x, x[::-1]))
    np.testing.assert_allclose(scores, expected_scores, rtol=0, atol=1e-5)


@pytest.mark.parametrize("inner_count", [1, 5, 16, 33])
@pytest.mark.parametrize("column_count", [1, 15, 16, 17])
def test_multiply_matrices_is_exact_for_small_integers(inner_count, column_count):
    rng = np.random.default_rng(0)
    left = rng.integers(-9, 10, (MAX_ROWS, inner_count))
    right = rng.integers(-9, 10, (inner_count, column_count))
    for row_count in range(MAX_ROWS + 1):
        assert np.array_equal(multiply_matrices(left[:row_count], right), left[:row_count] @ right)
    for layouts in zip(*(list_memory_layouts(x / 1) for x in (left, right)), strict=True):
        assert np.array_equal(multiply_matrices(*layouts), left @ right)


@pytest.mark.parametrize("widths", [[1, 1], [5, 17, 5], [16, 32, 3, 16], [19, 8, 19]])
def test_generator_matches_oracle(widths):
    rng = np.random.default_rng(0)
    count = widths[0]
    layers = make_layers(rng, widths)
    bounds = np.sort(rng.normal(0, 2, (2, count)), 0)
    max_moves = rng.choice([0, 0.5, 9], count) if count > 1 else [9]
    columns = np.array([rng.normal(size=count), rng.uniform(0.5, 3, count), *bounds, max_moves])
    x = rng.normal(0, 2, (MAX_ROWS, count))
    x[rng.random(x.shape) < 0.1] = np.nan
    mlp = Mlp(count, [[values.ravel() for values in layer] for layer in layers])
    generator = GeneratorKernel(mlp, columns.ravel())

    def predict_moves(rows):
        return np.array(generator.predict_moves(rows.flatten())).reshape(rows.shape)

    expected_moves = [oracle.predict_moves(layers, columns, row) for row in x]
    np.testing.assert_allclose(predict_moves(x), expected_moves, rtol=0, atol=1e-4)
    assert_batch_invariant(predict_moves, x)
