import numpy as np
import pytest

from device.core.assertions import assert_batch_invariant
from device.core.factories import MAX_ROWS, load_forest, make_forest, make_tree_rows
from device.core.oracles import heads as oracle
from pocketcare.core.heads import HeadKernel
from pocketcare.core.scorer import ScoringKernel

CALIBRATION = {"slope": 0.7, "shifts": [0.2, -0.4, 0.0]}
# The link, output count, calibration and risk indexes.
HEADS = [
    ("logistic", 2, None, [1]),
    ("logistic", 2, None, [0]),
    ("identity", 3, None, [0, 2]),
    ("softmax", 2, None, [1]),
    ("softmax", 64, None, [3, 63]),
    ("softmax", 3, CALIBRATION, [1, 2]),
    ("hazard", 1, None, [0]),
    ("hazard", 9, None, [4]),
]
parametrize_heads = pytest.mark.parametrize(("link", "count", "calibration", "indexes"), HEADS)


@parametrize_heads
def test_outputs_and_risks_match_oracle(link, count, calibration, indexes):
    rng = np.random.default_rng(0)
    head = HeadKernel(link, count, calibration, indexes)
    scores = rng.normal(-1, 3, (MAX_ROWS, head.score_count))
    scores[:20] *= 300
    if link == "identity" or calibration:
        scores = rng.multinomial(4, [1 / count] * count, MAX_ROWS) / 4
    outputs = np.array([oracle.compute_outputs(link, row, calibration) for row in scores])
    risks = np.array([oracle.compute_risk(link, row, indexes) for row in outputs])
    np.testing.assert_allclose(head.compute_outputs(scores), outputs, rtol=0, atol=1e-12)
    np.testing.assert_allclose(head.compute_risk(outputs), risks, rtol=0, atol=1e-12)
    np.testing.assert_allclose(head.convert_scores_to_risk(scores), risks, rtol=0, atol=1e-12)
    np.testing.assert_allclose(
        head.compute_log_odds(scores).clip(-15, 15),
        oracle.to_log_odds(risks).clip(-15, 15),
        atol=1e-5,
    )
    assert_batch_invariant(head.compute_outputs, scores)


@parametrize_heads
def test_scorer_applies_head_to_model(link, count, calibration, indexes):
    rng = np.random.default_rng(0)
    head = HeadKernel(link, count, calibration, indexes)
    arrays = make_forest(rng, [5, 5], [4] * 3, head.score_count)
    scorer = ScoringKernel(load_forest(arrays), head)
    x = make_tree_rows(rng, arrays)
    outputs = head.compute_outputs(scorer.model.score_batch(x))
    assert scorer.predict_outputs(x).tolist() == outputs.tolist()
    assert scorer.predict_rows(x.ravel()) == (
        outputs.ravel().tolist(),
        head.compute_risk(outputs).tolist(),
    )
    assert_batch_invariant(scorer.predict_outputs, x)


@pytest.mark.parametrize("target_classes", [[], [0], [0, 2]])
def test_desired_outcome_needs_low_risk_and_leading_target_class(target_classes):
    head = HeadKernel("softmax", 4, None, [3], target_classes, 0.25)
    for outputs in np.random.default_rng(0).multinomial(8, [0.25] * 4, 200) / 8:
        has_leading_target = not target_classes or outputs[target_classes].max() == outputs.max()
        assert head.is_desired_outcome(outputs) == (outputs[3] < 0.25 and has_leading_target)
