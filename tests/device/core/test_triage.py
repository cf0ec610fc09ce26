import math

import numpy as np
import pytest

from device.core.assertions import assert_batch_invariant
from device.core.factories import MAX_ROWS, compile_instructions, make_expression, make_head
from device.core.oracles import triage as oracle
from pocketcare.core.expressions import Program
from pocketcare.core.models import FormulaKernel
from pocketcare.core.out_of_distribution import OodKernel
from pocketcare.core.predictor import RowPredictor
from pocketcare.core.scorer import ScoringKernel
from pocketcare.core.triage import LEVELS, TriageKernel
from pocketcare.inference.heads import Prediction
from pocketcare.inputs.fields import Field
from pocketcare.inputs.rows import RowEncoder

FIELDS = (
    Field("required", "number"),
    Field("imputed", "number", optional=True, fallback=0.0),
    Field("learned", "number", optional=True, fallback=1.0, blank_learned=True),
    Field("category", "category", optional=True, values=("a", "b", "c", "d"), fallback=0.0),
    Field("question", "number", optional=True, predictor=False),
)
PREDICTOR_COUNT = 4
# The risk is a multiple of 1/16, so it can equal the threshold or a band's start.
FORMULA = [
    ("if", ("blank", ("field", 2)), ("constant", 0.0), ("field", 2)),
    ("+", ("+", ("field", 0), ("field", 1)), ("+", ("field", 3), ("field", 4))),
    ("/", ("field", 5), ("constant", 16.0)),
]
SEEDS = range(16)


class FixedValueTriage(TriageKernel):
    def find_typical_value(self, column_index):
        return self.typical_values[column_index]


def make_ood_column(rng, field):
    return {
        "is_blank_learned": field.blank_learned,
        "is_rare": (rng.random(len(field.values)) < 0.15).tolist(),
        "seen": (-math.inf, math.inf) if field.values else (1, 4),
        "plausible": (0, 5),
        "slopes": rng.choice([0, 0.3], 2).tolist(),
        "curvatures": rng.choice([0, 0.2], 2).tolist(),
        "default_effect": rng.choice([0, 0.4]),
    }


def make_case(seed):
    """Return a random configuration for the oracle, and valid unimputed rows."""
    rng = np.random.default_rng(seed)

    def make_rules(operator):
        """Return rules that are seldom true for "and", and seldom false for "or"."""
        return [
            (operator, *(make_expression(rng, len(FIELDS), True, 2) for _ in range(2)))
            for _ in range(rng.integers(3))
        ]

    config = {
        "fields": FIELDS,
        "formula": FORMULA,
        "typical_values": [9.0, 3.0, 2.0, 2.0],
        "ood": {
            "columns": [make_ood_column(rng, field) for field in FIELDS[:PREDICTOR_COUNT]],
            "orders": [(1, 0, True), (3, 2, False)][: seed % 3],
            "threshold": 0.5,
            "always_warns": seed % 2 == 1,
        },
        "danger_signs": make_rules("and"),
        "checks": make_rules("or"),
        "guards": make_rules("and"),
        "band_starts": [0.25, 0.5, 0.75][: seed % 4],
        "is_stopped": seed % 5 == 4,
    }
    weights = np.array([1, 3, 12, 12, 8, 4, 2, 1])
    x = rng.choice(np.arange(-1.0, 7), (MAX_ROWS, len(FIELDS)), p=weights / weights.sum())
    x[:, 3] = rng.integers(4, size=MAX_ROWS)
    x[:, 1:][rng.random((MAX_ROWS, 4)) < 0.15] = np.nan
    return config, x


def create_triage(config):
    def compile_programs(section, column_count):
        return [Program(compile_instructions(item), column_count) for item in config[section]]

    programs = compile_programs("formula", PREDICTOR_COUNT + len(FORMULA) - 1)
    head = make_head("identity")
    triage = FixedValueTriage(
        RowEncoder(FIELDS, len(FIELDS)),
        ScoringKernel(FormulaKernel(programs, PREDICTOR_COUNT), head),
        OodKernel(**config["ood"]),
        *(compile_programs(name, len(FIELDS)) for name in ("danger_signs", "checks", "guards")),
        config["band_starts"],
        config["is_stopped"],
    )
    triage.typical_values = config["typical_values"]
    return triage, RowPredictor(triage, Prediction, head, None, False)


@pytest.mark.parametrize("seed", SEEDS)
def test_decisions_and_findings_match_oracle(seed):
    config, x = make_case(seed)
    triage, predictor = create_triage(config)
    results = triage.assess_batch(x)
    results["level"] = np.array(LEVELS)[results["level"]]
    for index, row in enumerate(x.tolist()):
        decision, expected_findings = oracle.assess_row(config, row)
        assert {key: results[key][index] for key in decision} == decision, row
        level, findings = predictor.assess_encoded_row(row)
        assert (level, sorted(findings)) == (decision["level"], expected_findings), row


def test_cases_cover_every_level_and_finding():
    levels = set()
    kinds = set()
    for config, x in map(make_case, SEEDS):
        _, predictor = create_triage(config)
        for level, findings in map(predictor.assess_encoded_row, x.tolist()):
            levels.add(level)
            kinds.update(kind for kind, _ in findings)
    assert levels == set(LEVELS)
    assert kinds == {
        *("undefined_risk", "failed_check", "danger_sign", "unknown_sign", "unusual_order"),
        *("rare_value", "outlier", "blank_hides_risk", "failed_tests", "guard"),
    }


@pytest.mark.parametrize("seed", SEEDS[:3])
def test_decisions_are_batch_invariant(seed):
    config, x = make_case(seed)
    triage, _ = create_triage(config)
    assert_batch_invariant(lambda rows: np.column_stack([*triage.assess_batch(rows).values()]), x)


@pytest.mark.parametrize("seed", SEEDS[:6])
def test_out_of_distribution_flags_match_oracle(seed):
    config, x = make_case(seed)
    rng = np.random.default_rng(seed)
    x[:, :3] = np.nextafter(x[:, :3], x[:, :3] + rng.integers(-1, 2, (MAX_ROWS, 3)))
    risks = rng.random(MAX_ROWS)
    risks[:2] = [0, 1]
    expected_flags = [
        oracle.detect_out_of_distribution(config["ood"], row, risk)[0]
        for row, risk in zip(x.tolist(), risks, strict=True)
    ]
    assert OodKernel(**config["ood"]).check_batch(x, risks).tolist() == expected_flags
