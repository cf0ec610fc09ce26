"""Arguments that would make a Python-level entry of the core access invalid memory."""

from types import SimpleNamespace

import numpy as np
import pytest

from device.core.factories import (
    NET_FIELDS,
    load_forest,
    load_net,
    make_forest,
    make_head,
    make_net,
)
from pocketcare.core.branch_and_bound import BranchAndBound
from pocketcare.core.dense import multiply_matrices
from pocketcare.core.distance import DistanceKernel
from pocketcare.core.enumeration import enumerate_states
from pocketcare.core.expressions import Program, ProgramList
from pocketcare.core.heads import HeadKernel
from pocketcare.core.local_search import LocalSearch
from pocketcare.core.models import FormulaKernel
from pocketcare.core.moves import MoveTable
from pocketcare.core.problem import SearchProblem
from pocketcare.core.scorer import ScoringKernel
from pocketcare.core.tree_lime import TreeLimeKernel
from pocketcare.core.trees import TreeEnsembleModel
from pocketcare.core.variants import Variants
from pocketcare.inputs.fields import Field, FieldEncoder
from pocketcare.inputs.rows import RowEncoder

NUMBER_FIELD = Field("x", "number")


@pytest.mark.parametrize(
    ("function", "arguments"),
    [
        (TreeEnsembleModel, [None]),
        (ScoringKernel, [None, None]),
        (ProgramList, [[None], 1]),
        (LocalSearch, [None]),
        (BranchAndBound, [None, [1.0], True]),
        (enumerate_states, [None, 1]),
    ],
)
def test_none_is_rejected_for_extension_type(function, arguments):
    with pytest.raises(TypeError):
        function(*arguments)


@pytest.mark.parametrize(
    "instructions",
    [
        [],
        [("abs", 0, [])],
        [("field", 0, []), ("+", 0, [])],
        [("field", 1, [])],
        [("is", -1, [])],
        [("constant", 0, [])],
    ],
)
def test_program_rejects_missing_operand(instructions):
    with pytest.raises(ValueError, match=r"operand|one value"):
        Program(instructions, 1)


def test_answer_may_delete_itself_from_its_row():
    class Answer:
        def __hash__(self):
            row.clear()
            return 0

        def __str__(self):
            return "7"

    row = {"x": Answer()}
    encoder = RowEncoder((NUMBER_FIELD,), 0)
    assert encoder.try_encode_row(row) == ([7], [7])


def test_accepted_keys_outlive_reentrant_call():
    events = []

    class Key:
        def __hash__(self):
            return 0

        def __eq__(self, _other):
            if not events:
                events.append("entered")
                encoder.try_encode_row({"x": 1, "visit_id": 2})
                events.append("returned")
            return False

    class LastKey:
        def __del__(self):
            events.append("freed")

    encoder = RowEncoder((NUMBER_FIELD,), 0)
    encoder.try_encode_row({"x": 1, Key(): 2, LastKey(): 3})
    assert encoder.try_encode_row({"x": 1, Key(): 2, "visit_id": 3}) == ([1], [1])
    assert events == ["entered", "returned", "freed"]


def make_tree_model():
    return load_forest(make_forest(np.random.default_rng(0), [3, 3], [9]))


def test_search_rejects_short_state():
    limits = dict.fromkeys(("min_change", "max_change", "unit_cost", "max_cost"), 1)
    table = MoveTable([SimpleNamespace(column=0, moves=[], can_prune_dominated=False, **limits)], 2)
    variants = Variants(make_tree_model(), make_head(), table)
    problem = SearchProblem(variants, None, [], DistanceKernel([1, 1], [1, 1]), np.empty((0, 2)), 0)
    with pytest.raises(ValueError, match="expected 1 moves"):
        problem.score_state([])


def test_tree_lime_rejects_short_sequences():
    with pytest.raises(ValueError, match="field_indexes"):
        TreeLimeKernel(make_tree_model(), [1.0], [0], np.ones((2, 2)))
    kernel = TreeLimeKernel(make_tree_model(), [1.0], [0, 1], np.ones((2, 2)))
    for arguments in (([], [0.5, 0.5]), ([1, 1], [])):
        with pytest.raises(ValueError, match="2 fields"):
            kernel.explain_row([1.0, 1.0], *arguments)


def test_dense_kernels_reject_vector_for_matrix():
    net = load_net(make_net(np.random.default_rng(0), NET_FIELDS, [3, 1]), NET_FIELDS)
    with pytest.raises(ValueError, match="unpack"):
        net.score_part_sums(np.ones(3))
    with pytest.raises(ValueError, match="cannot multiply"):
        multiply_matrices(np.ones(3), np.ones((3, 3)))


def test_net_rejects_empty_layer_list():
    arrays = make_net(np.random.default_rng(0), NET_FIELDS, [])
    with pytest.raises(ValueError, match="needs a layer"):
        load_net(arrays, NET_FIELDS)


def test_scorer_rejects_model_without_columns():
    model = FormulaKernel([Program([("constant", 0, [0.5])], 0)], 0)
    with pytest.raises(ValueError, match="needs a column"):
        ScoringKernel(model, make_head("identity"))


@pytest.mark.parametrize("target", [np.empty(2, object), np.frombuffer(bytes(16))])
def test_column_encoder_rejects_target_that_is_not_writable_float64(target):
    with pytest.raises(TypeError, match="target"):
        FieldEncoder(NUMBER_FIELD).encode_values((1.0, 2.0), target)


def test_list_subclass_cannot_overstate_its_length():
    class EmptyList(list):
        def __len__(self):
            return 2

    with pytest.raises(ValueError, match="expected 2 numbers, got 0"):
        HeadKernel("identity", 2).is_desired_outcome(EmptyList())
