"""Convert interpret's explainable boosting machine (EBM) to one tree per term."""

from typing import Any

import numpy as np
import pandas as pd
from scipy.sparse import issparse

from pocketcare.bundle import MAX_NODES

from ..links import select_link
from .ensembles import Ensemble
from .errors import ExactConversionError
from .step_functions import TableAxis, convert_table_to_tree


def read_ebm(model: Any) -> Ensemble:
    bias = np.atleast_1d(model.intercept_).astype(float)
    if 2 * sum(weights.size for weights in model.bin_weights_) > MAX_NODES:
        raise ExactConversionError("its tables are too large for a bundle")
    trees = []
    for features, scores, cover in zip(
        model.term_features_, model.term_scores_, model.bin_weights_, strict=True
    ):
        axes = []
        slices = []
        for feature, size in zip(features, cover.shape, strict=True):
            levels = model.bins_[feature]
            bins = levels[min(len(features), len(levels)) - 1]
            is_category = isinstance(bins, dict)
            axes.append(TableAxis(feature, np.arange(2.0, size) if is_category else bins))
            # The last bin holds unseen values, which occur only in categorical features.
            slices.append(slice(size if is_category else size - 1))
        bin_slices = tuple(slices)
        scores = scores.reshape(*cover.shape, len(bias))
        # A term's table is a sum of small trees, so `min_samples_leaf` applies to their leaves.
        trees.append(
            convert_table_to_tree(
                axes, scores[bin_slices], cover[bin_slices], model.min_samples_leaf
            )
        )
    return Ensemble(trees, bias, select_link(len(bias)), np.float64)


def encode_ebm_inputs(model: Any, table: Any) -> np.ndarray:
    """Encode `table` for the converted trees: numbers unchanged, categories as bin indexes."""
    frame = pd.DataFrame(table.toarray() if issparse(table) else table)
    columns = []
    for (_, column), levels in zip(frame.items(), model.bins_, strict=True):
        if levels and isinstance(bins := levels[0], dict):
            codes = column.astype(str).map(bins).fillna(max(bins.values(), default=0) + 1)
            column = codes.mask(column.isna())
        columns.append(column.to_numpy(float, na_value=np.nan) if levels else np.zeros(len(frame)))
    return np.column_stack(columns)
