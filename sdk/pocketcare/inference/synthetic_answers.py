"""Convert a bundle's summary rows, which hold only predictors, to rows of answers."""

from __future__ import annotations

from math import isnan, nan

from ..bundle.arrays import Tensor
from ..inputs.rows import RowEncoder


def complete_summary_rows(
    encoder: RowEncoder, summary: Tensor, fills_blanks: bool = False
) -> list[list[float]]:
    """Return the rows of `summary` [rows, predictors] as unimputed rows of `encoder`.

    A field that only rules read gets a placeholder, as does a blank if `fills_blanks`. A
    non-predictor that a formula reads gets the value that best reproduces the row's derived values.
    """
    _, (_, width), values = summary
    placeholders = encoder.make_placeholder_row()
    summary_rows = [
        values[start : start + width].tolist() for start in range(0, len(values), width)
    ]
    rows = [row + placeholders[width:] for row in summary_rows]
    if fills_blanks:
        rows = [
            [
                other if isnan(value) else value
                for value, other in zip(row, placeholders, strict=True)
            ]
            for row in rows
        ]
    if encoder.derivation is None or not rows:
        return rows
    import numpy as np

    from ..inputs.source_search import fit_source_values

    target_rows = np.array([row + [nan] * (len(placeholders) - width) for row in summary_rows])
    free_columns = [column for column in sorted(encoder.source_columns) if column >= width]
    fitted_rows = fit_source_values(encoder, np.array(rows, float), target_rows, free_columns)
    return encoder.derivation.derive_rows(fitted_rows, True).tolist()
