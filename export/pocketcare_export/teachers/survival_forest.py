"""Fit the conditional survival forest teacher."""

from ..data.cohort import Predictor, SurvivalCohort
from ..data.design_matrix import DesignMatrix
from ..spec.teachers import SurvivalForestSettings
from ..survival import ConditionalSurvivalForest
from ..utils.chunks import apply_in_chunks
from .teacher import Teacher


def _fit_predictor(
    cohort: SurvivalCohort, settings: SurvivalForestSettings, seed: int
) -> Predictor:
    design = DesignMatrix(cohort)
    rows_per_person = len(cohort) / len(set(cohort.person.tolist()))
    kish_design_effect = (cohort.sample_weights**2).mean()
    forest = ConditionalSurvivalForest(
        settings.trees,
        min_samples_leaf=settings.leaf
        or max(round(15 * rows_per_person**0.75 * kish_design_effect), len(cohort) // 2000),
        max_features=settings.mtry and min(settings.mtry, len(design.columns)),
        alpha=settings.alpha,
        minprop=settings.minprop,
        times=cohort.times,
        monotonic_cst=design.directions,
        monotonic_time=cohort.horizon,
        n_jobs=settings.jobs or -1,
        random_state=seed,
    ).fit(
        design(cohort.x),
        cohort.labels,
        cohort.sampling_weight,
        entry=cohort.observed_entry,
        competing=cohort.is_competing if cohort.is_competing.any() else None,
    )
    return lambda x: apply_in_chunks(
        lambda chunk: forest.predict_survival(design(chunk)), x, 32_768
    )


def fit_teacher(cohort: SurvivalCohort, settings: SurvivalForestSettings, seed: int) -> Teacher:
    return Teacher(
        "survival-forest",
        _fit_predictor(cohort, settings, seed),
        lambda train_cohort, seed: _fit_predictor(train_cohort, settings, seed),
        target_error=0.015,
    )
