"""The local pipeline: fit a small model to a few hundred patients from one center.

It selects the smallest feature subset that retains the AUC, then the best model type for it. Both
selections use cross-validation, so the test split is not used.
"""

from dataclasses import replace
from typing import Any

import numpy as np
from joblib import delayed

from pocketcare.errors import format_suggestion

from ...data import splits
from ...data.cohort import Cohort
from ...data.columns import get_monotone_constraint
from ...errors import SpecError
from ...spec.teachers import LocalSettings
from ...utils.parallel import run_parallel_tasks
from ...utils.progress import log_message
from ..teacher import MAX_TUNING_ROWS, Teacher
from .candidates import CANDIDATES, compute_log_loss
from .elimination import eliminate_features, list_subset_sizes


def _select_features(
    cohort: Cohort, settings: LocalSettings, seed: int
) -> tuple[tuple[str, ...], dict[str, Any]]:
    names = [field.name for field in cohort.fields]
    for name in set(settings.keep) - set(names):
        raise SpecError(f"local.keep names no feature {name!r}: {format_suggestion(name, names)}")
    required_mask = np.isin(names, settings.keep)
    tasks = [
        delayed(eliminate_features)(cohort, required_mask, seed, repeat_index)
        for repeat_index in range(settings.repeats)
    ]
    runs = run_parallel_tasks(tasks, "Eliminating features", settings.jobs or -1)
    subset_sizes = list_subset_sizes(len(names), int(required_mask.sum()))
    mean_aucs = np.ma.masked_invalid([run.auc for run in runs]).mean(0).filled(0.5)
    selected_size = min(
        subset_size
        for subset_size, auc in zip(subset_sizes, mean_aucs, strict=True)
        if auc >= mean_aucs.max() - settings.tolerance
    )
    min_subset_sizes = np.array([run.min_subset_size for run in runs])
    selection_rates = (min_subset_sizes <= selected_size).mean(0)
    selected_indexes = np.sort(
        np.lexsort((min_subset_sizes.mean(0), -selection_rates, ~required_mask))[:selected_size]
    )
    return tuple(names[index] for index in selected_indexes), {
        "auc_by_size": dict(zip(map(str, subset_sizes), mean_aucs.tolist(), strict=True)),
        "share_kept": dict(zip(names, selection_rates.tolist(), strict=True)),
    }


def _compute_held_out_loss(
    model_type: str, train_fold: Cohort, held_out_fold: Cohort, seed: int
) -> float:
    return compute_log_loss(CANDIDATES[model_type](train_fold, seed).predict, held_out_fold)


def fit_teacher(cohort: Cohort, settings: LocalSettings, seed: int) -> Teacher:
    tuning_cohort = cohort.sample_enriched_rows(MAX_TUNING_ROWS)
    features, details = _select_features(tuning_cohort, settings, seed)
    cohort = cohort.select_fields(features)
    tuning_cohort = tuning_cohort.select_fields(features)
    model_types: list[str] = list(dict.fromkeys(settings.models))
    if (
        len(cohort.classes) > 2
        and any(map(get_monotone_constraint, cohort.fields))
        and "forest" in model_types
    ):
        model_types.remove("forest")
        if not model_types:
            raise SpecError("local.models: a forest can obey an effect only with two classes")
    folds = splits.make_cv_splits(tuning_cohort, seed)
    tasks = [
        delayed(_compute_held_out_loss)(model_type, *fold, seed)
        for model_type in model_types
        for fold in folds
    ]
    losses = np.reshape(
        run_parallel_tasks(tasks, "Comparing models", settings.jobs or -1), (len(model_types), -1)
    )
    model_type = model_types[int(losses.sum(1).argmin())]
    teacher = CANDIDATES[model_type](cohort, seed)
    log_message(f"Chose {teacher.name} on {len(features)} features: {', '.join(features)}.")
    loss_by_model = dict(
        zip(model_types, (losses.sum(1) / len(tuning_cohort)).tolist(), strict=True)
    )
    details |= {"features": list(features), "model": model_type, "log_loss_by_model": loss_by_model}
    return replace(
        teacher,
        name="local",
        features=features,
        details=teacher.details | details,
    )
