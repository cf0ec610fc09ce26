"""SMOTE-ENN resampling that never interpolates a category code or a missing value."""

import numpy as np
from imblearn.over_sampling import SMOTE, SMOTEN, SMOTENC
from imblearn.under_sampling import EditedNearestNeighbours

from ...data.cohort import Cohort
from ...data.design_matrix import DesignMatrix


def resample_smote_enn(
    cohort: Cohort, design_matrix: DesignMatrix, seed: int
) -> tuple[np.ndarray, np.ndarray]:
    """Oversample `cohort` with SMOTE, then undersample it with edited nearest neighbors (ENN).

    Return the encoded rows and their labels. ENN measures distance on the columns of
    `design_matrix`, and is skipped if it would remove an entire class.
    """
    class_counts = np.bincount(cohort.y)
    target_counts = {
        code: class_counts.max() for code, count in enumerate(class_counts) if count > 1
    }
    sampler_options = {
        "sampling_strategy": target_counts,
        "k_neighbors": min(5, int(class_counts[list(target_counts)].min()) - 1),
        "random_state": seed,
    }
    is_missing = np.isnan(cohort.x)
    is_categorical = np.array([bool(field.values) for field in cohort.inputs])
    center = np.where(is_categorical, 0, design_matrix.center)
    scale = np.where(is_categorical, 1, design_matrix.scale)
    missing_column_indexes = np.flatnonzero(is_missing.any(0))
    table = np.column_stack(
        [np.nan_to_num((cohort.x - center) / scale), is_missing[:, missing_column_indexes]]
    )
    is_discrete = np.append(is_categorical, np.ones(len(missing_column_indexes), bool))
    if is_discrete.all() or not is_discrete.any():
        sampler = (SMOTEN if is_discrete.all() else SMOTE)(**sampler_options)
    else:
        sampler = SMOTENC(np.flatnonzero(is_discrete).tolist(), **sampler_options)
    table, y = sampler.fit_resample(table, cohort.y)
    x = table[:, : len(is_categorical)] * scale + center
    x[:, missing_column_indexes] = np.where(
        table[:, len(is_categorical) :] > 0, np.nan, x[:, missing_column_indexes]
    )
    undersampler = EditedNearestNeighbours(sampling_strategy="all")
    undersampler.fit_resample(design_matrix(x), y)
    kept_indexes = undersampler.sample_indices_
    # If the classes overlap completely, undersampling can remove an entire class.
    return (
        (x[kept_indexes], y[kept_indexes]) if set(y[kept_indexes]) >= set(target_counts) else (x, y)
    )
