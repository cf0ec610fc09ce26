"""The default teacher: a blend of model types, or an equally accurate, exactly convertible one.

All model selection uses one set of cross-validation folds. The selected models are then refitted on
all rows.
"""

import io
import math
from contextlib import redirect_stderr

from ...data.cohort import Cohort, Predictor, SurvivalCohort
from ...data.columns import get_location_columns
from ...spec.teachers import NEURAL_TEACHERS, SETTINGS, AutoSettings, SurvivalForestSettings
from .. import registry
from ..estimators.cross_validation import Candidate, FittedModel, Folds
from ..estimators.regression import tune_ridge_regression, tune_spline_regression
from ..estimators.trees import evaluate_extra_trees, tune_boosting
from ..teacher import Teacher
from .blending import Blend, fit_blend

# An exactly convertible model is preferred if its log loss is at most this multiple of the blend's.
_MAX_LOSS_RATIO = 1.001
_SMALL_TABLE_ROWS = 2000
_MIN_WEIGHT_FRACTION = 0.05
_SURVIVAL_TREE_COUNT = 150


def _get_default_model_types(cohort: Cohort) -> tuple[str, ...]:
    if isinstance(cohort, SurvivalCohort):
        return "linear", "regression", "forest"
    if get_location_columns(cohort.fields) and cohort.sampling_weight is None:
        return "regression", "boosting", "forest", "sep"
    return "regression", "boosting", "forest"


def _fit_survival_forest(train_cohort: SurvivalCohort, seed: int) -> FittedModel:
    settings = SurvivalForestSettings(trees=_SURVIVAL_TREE_COUNT, jobs=1)
    return FittedModel(
        registry.fit_teacher("survival-forest", train_cohort, settings, seed).predict
    )


def _build_network_candidate(model_type: str, cohort: Cohort, folds: Folds, seed: int) -> Candidate:
    """Fit the neural teacher `model_type` on `cohort`, and return it as a candidate.

    The teacher is a cross-validation ensemble, so one fit provides the out-of-fold predictions for
    `folds.held_out_indexes`.
    """
    with redirect_stderr(io.StringIO()):
        teacher = registry.fit_teacher(model_type, cohort, SETTINGS[model_type](), seed)

    assert teacher.held_out_outputs is not None

    def fit_model(train_cohort: Cohort, seed: int) -> FittedModel:
        if train_cohort is cohort:
            return FittedModel(teacher.predict)
        assert teacher.refit is not None
        predict = teacher.refit(train_cohort, seed)
        assert predict is not None
        return FittedModel(predict)

    return Candidate(teacher.held_out_outputs[folds.held_out_indexes], fit_model, {})


def _build_candidate(model_type: str, cohort: Cohort, folds: Folds, seed: int) -> Candidate:
    if model_type == "linear":
        return tune_ridge_regression(cohort, folds, None)
    if model_type == "regression":
        return tune_spline_regression(cohort, folds)
    if model_type == "boosting":
        return tune_boosting(cohort, folds, seed)
    if model_type in NEURAL_TEACHERS:
        return _build_network_candidate(model_type, cohort, folds, seed)
    if isinstance(cohort, SurvivalCohort):
        return folds.cross_validate(_fit_survival_forest, seed)
    return evaluate_extra_trees(cohort, folds, seed)


def _fit_pruned_blend(candidates: dict[str, Candidate], folds: Folds) -> tuple[list[str], Blend]:
    """Blend `candidates`, dropping any with under `_MIN_WEIGHT_FRACTION` of the total weight.

    Return the remaining model types and their blend.
    """
    model_types = list(candidates)
    while True:
        blend = fit_blend(
            folds.likelihood,
            [candidates[model_type].held_out_outputs for model_type in model_types],
        )
        if blend.weights.min() >= _MIN_WEIGHT_FRACTION * blend.weights.sum():
            return model_types, blend
        del model_types[blend.weights.argmin()]


def _select_exact_model(losses_by_model: dict[str, float], held_out_cohort: Cohort) -> str | None:
    """Return the simplest exactly convertible model type in `losses_by_model`, or None.

    Unless it is the only candidate, its loss must be at most `_MAX_LOSS_RATIO` times the blend's.
    Boosting is excluded for survival outcomes, because serialized trees cannot output survival
    curves.
    """
    model_types = ["linear", "regression"]
    if not isinstance(held_out_cohort, SurvivalCohort):
        model_types.append("boosting")
    max_loss = math.inf if len(losses_by_model) == 2 else _MAX_LOSS_RATIO * losses_by_model["blend"]
    return next(
        (
            model_type
            for model_type in model_types
            if model_type in losses_by_model and losses_by_model[model_type] <= max_loss
        ),
        None,
    )


def fit_teacher(cohort: Cohort, settings: AutoSettings, seed: int) -> Teacher:
    folds = Folds(cohort, seed)
    likelihood = folds.likelihood
    candidates = {
        model_type: _build_candidate(model_type, cohort, folds, seed)
        for model_type in dict.fromkeys(settings.models or _get_default_model_types(cohort))
    }
    model_types, blend = _fit_pruned_blend(candidates, folds)
    losses = {
        model_type: folds.compute_loss(candidate.held_out_outputs)
        for model_type, candidate in candidates.items()
    }
    losses["blend"] = folds.compute_loss(
        blend(likelihood, [candidates[model_type].held_out_outputs for model_type in model_types])
    )
    exact_type = _select_exact_model(losses, folds.held_out_cohort)
    weights = (
        {exact_type: 1.0}
        if exact_type
        else dict(zip(model_types, blend.weights.tolist(), strict=True))
    )
    # With no signal, every weight is 0 and the blend is a constant.
    total_weight = sum(weights.values())
    details = {
        "model": exact_type or "blend",
        "weights": {
            model_type: weights.get(model_type, 0.0) / (total_weight or 1)
            for model_type in candidates
        },
        "calibration_slope": total_weight,
        "log_loss_by_model": losses,
        "settings_by_model": {
            model_type: candidate.hyperparameters for model_type, candidate in candidates.items()
        },
        "held_out_rows": len(folds.held_out_cohort),
    }
    if exact_type:
        return candidates[exact_type].build_teacher("auto", cohort, seed, details)
    trainers = [candidates[model_type].fit_model for model_type in model_types]

    def refit_blend(train_cohort: Cohort, seed: int) -> Predictor:
        models = [trainer(train_cohort, seed) for trainer in trainers]
        return lambda x: blend(likelihood, [model.predict(x) for model in models])

    return Teacher(
        "auto",
        refit_blend(cohort, seed),
        refit_blend,
        distillation_reason=f"it is a blend of {', '.join(model_types)}",
        refits_in_parallel=bool({*model_types} & {*NEURAL_TEACHERS}),
        # A larger student would fit the trees' noise without predicting outcomes better. The noise
        # is greater on a small table.
        target_error=0.025 if len(cohort) < _SMALL_TABLE_ROWS else 0.015,
        details=details,
    )
