"""Compute SpaCE importances and coefficients by comparing rows with their counterfactuals.

Immutable features such as age and location may change here, so the result is not advice.
"""

from __future__ import annotations

from collections.abc import Collection
from dataclasses import dataclass

import numpy as np

from ..bundle.archive import TrainingSummaries
from ..inference.quartiles import compute_quartile_bins
from ..inference.scorer import Scorer
from ..inputs.fields import Field
from .distance import Distance
from .pce import PrototypeRanking

ANALYSIS_NOTE = (
    "Analysis, not advice: these comparisons change things that nobody can, such as age and place."
)


@dataclass(frozen=True)
class Analysis:
    """SpaCE statistics by column, averaged over the people who have counterfactuals.

    `importance` is the fraction of counterfactuals that differ in category, or by more than one
    quartile. `value_importance` breaks that down by target category. `positive` and `negative` are
    the fractions in which a higher or a lower value, respectively, has the lower risk. A positive
    `coefficient` means that higher values are associated with lower risk.
    """

    people: int
    importance: dict[str, float]
    value_importance: dict[str, dict[str, float]]
    positive: dict[str, float]
    negative: dict[str, float]
    coefficient: dict[str, float]
    note: str = ANALYSIS_NOTE


def list_default_fixed_fields(fields: tuple[Field, ...]) -> list[str]:
    """Return the names of the categorical `fields` that advice cannot change."""
    return [field.name for field in fields if field.type == "category" and not field.change]


def find_counterfactuals(
    scorer: Scorer,
    summaries: TrainingSummaries,
    x: np.ndarray,
    max_counterfactuals: int,
    fixed_field_names: Collection[str],
) -> list[np.ndarray]:
    """Find up to `max_counterfactuals` counterfactuals for each row of `x`.

    Each is a prototype from `summaries` that is on the opposite side of the risk threshold after it
    takes the row's values for `fixed_field_names`.
    """
    is_fixed = np.array(
        [
            scorer.fields[field_index].name in fixed_field_names
            for field_index in scorer.encoder.field_indexes
        ]
    )
    prototypes = summaries.prototypes
    ranking = PrototypeRanking(Distance(scorer.fields), prototypes, summaries.quartiles)
    prototype_is_high = scorer.is_high_risk(prototypes)
    counterfactuals = []
    for row, is_high in zip(x, scorer.is_high_risk(x), strict=True):
        order = ranking.rank_prototypes(row, is_fixed)
        rows = np.where(is_fixed, row, prototypes[order[prototype_is_high[order] != is_high]])
        counterfactuals.append(rows[scorer.is_high_risk(rows) != is_high][:max_counterfactuals])
    return counterfactuals


def analyze_counterfactuals(
    scorer: Scorer,
    summaries: TrainingSummaries,
    x: np.ndarray,
    max_counterfactuals: int,
    fixed_field_names: Collection[str],
) -> Analysis:
    counterfactual_rows = find_counterfactuals(
        scorer, summaries, x, max_counterfactuals, fixed_field_names
    )
    counts = np.array([len(rows) for rows in counterfactual_rows], np.intp)
    person_count = int(np.count_nonzero(counts))
    originals = x.repeat(counts, 0)
    modified_rows = np.concatenate([x[:0], *counterfactual_rows])
    weights = 1 / (counts.repeat(counts) * person_count)
    # +1 where the counterfactual has the lower risk.
    direction = np.where(scorer.is_high_risk(x), 1, -1).repeat(counts)
    old_bins, new_bins = (
        compute_quartile_bins(rows, summaries.quartiles) for rows in (originals, modified_rows)
    )
    result = Analysis(person_count, {}, {}, {}, {}, {})
    for column, field in enumerate(scorer.encoder.inputs):
        name = field.name
        signed_change = (modified_rows[:, column] - originals[:, column]) * direction
        is_different = ~np.isnan(signed_change) & (
            abs(new_bins[:, column] - old_bins[:, column]) > (0 if field.values else 1)
        )
        result.importance[name] = float(weights @ is_different)
        if not field.values:
            result.positive[name] = float(weights @ (signed_change > 0))
            result.negative[name] = float(weights @ (signed_change < 0))
            result.coefficient[name] = result.positive[name] - result.negative[name]
            continue
        target_mask = is_different[:, None] & (
            new_bins[:, column, None] == np.arange(len(field.values))
        )
        result.value_importance[name] = dict(
            zip(field.values, (weights @ target_mask).tolist(), strict=True)
        )
        if len(field.values) > 1 and (field.type == "ordinal" or len(field.values) == 2):
            coefficients = np.polyfit(
                np.arange(len(field.values)), (weights * direction) @ target_mask, 1
            )
            result.coefficient[name] = float(coefficients[0])
    return result
