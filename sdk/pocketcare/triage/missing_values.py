"""Select the typical value that stands for a blank when a low risk is tested."""

from __future__ import annotations

from math import isnan

from ..bundle.arrays import ArrayMapping, get_tensor
from ..inference.scorer import Scorer

_BACKGROUND_ROWS = 8


def find_median_risk_value(scorer: Scorer, summaries: ArrayMapping, column_index: int) -> float:
    """Return the value of the column at `column_index` that has the median risk.

    `summaries` has the "marginals" and "quartiles". For a non-monotone effect, the result can differ
    from the median value.
    """
    column_count = len(scorer.encoder.inputs)
    field = scorer.encoder.inputs[column_index]
    marginals = get_tensor(summaries, "marginals").values.tolist()
    candidates = get_tensor(summaries, "quartiles").values[3 * column_index :][:3].tolist()
    if field.values:
        candidates = [code for code in marginals[column_index::column_count] if not isnan(code)]
    candidates = sorted(candidates or map(float, range(len(field.values))))
    rows = marginals[: _BACKGROUND_ROWS * column_count]
    total_risks = {}
    for value in set(candidates):
        rows[column_index::column_count] = [value] * (len(rows) // column_count)
        total_risks[value] = sum(scorer.kernel.predict_rows(rows)[1])
    return sorted(candidates, key=total_risks.__getitem__)[len(candidates) // 2]
