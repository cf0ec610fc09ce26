"""Refit the teacher on bootstrap samples, for confidence intervals and the advice margin."""

from functools import cached_property

import numpy as np
from joblib import delayed

from ..data.cohort import Cohort, Predictor
from ..utils.parallel import run_parallel_tasks
from .teacher import Teacher

_MAX_ROWS = 10_000


class BootstrapRefits:
    """Two lazily fitted sets of bootstrap refits, both empty if the teacher cannot be refitted."""

    def __init__(self, teacher: Teacher, train_cohort: Cohort, refit_count: int, seed: int) -> None:
        self.teacher = teacher
        self.train_cohort = train_cohort
        self._refit_count = refit_count
        self.seed = seed
        # Refits on a subsample of a large table have higher variance than refits on all of it.
        self.sample_fraction = train_cohort.get_sample_size(_MAX_ROWS) / len(train_cohort)

    @cached_property
    def tuning_predictors(self) -> list[Predictor]:
        """Return the refits used to fit the confidence intervals and select the advice margin."""
        return self._fit_predictors(self.seed + 1)

    @cached_property
    def test_predictors(self) -> list[Predictor]:
        """Return the independent refits used to evaluate the advice margin."""
        return self._fit_predictors(self.seed + 2)

    def _fit_predictors(self, seed: int) -> list[Predictor]:
        teacher = self.teacher
        rng = np.random.default_rng(seed)
        if teacher.refit is None:
            return []
        tasks = [
            delayed(teacher.refit)(self._draw_bootstrap_sample(rng), int(rng.integers(2**31)))
            for _ in range(self._refit_count)
        ]
        predictors = run_parallel_tasks(tasks, "Refitting", -1 if teacher.refits_in_parallel else 1)
        return [] if None in predictors else predictors

    def _draw_bootstrap_sample(self, rng: np.random.Generator) -> Cohort:
        train_cohort = self.train_cohort
        sample = train_cohort.draw_bootstrap_sample(rng).limit_rows(_MAX_ROWS)
        # A class that is absent from the sample would change the model's output shape.
        return sample.concatenate_rows(train_cohort.select_rows(~np.isin(train_cohort.y, sample.y)))
