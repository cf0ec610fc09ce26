"""Split a cohort into training, validation and test sets."""

from collections.abc import Callable, Collection
from dataclasses import dataclass

import numpy as np

from pocketcare.inputs import map_columns_to_fields

from ..errors import DataError
from ..privacy import MIN_GROUP_SIZE, count_people
from ..spec.schema import Spec
from . import splits
from .cohort import Cohort

TEST_FRACTION = 0.2
VALIDATION_FRACTION = 0.16
MIN_PEOPLE = 50
# Above this size, a 20% holdout is large enough for testing and costs little accuracy.
MAX_ROWS_TO_CROSS_VALIDATE = 5000


@dataclass(frozen=True)
class Dataset[Kind: Cohort]:
    """The splits of a cohort.

    The teacher is trained on `teaching`. The other three splits evaluate the student and the
    advice. If `fold_ids` is set, `teaching` holds every row and metrics come from cross-validation.
    Otherwise they come from `test`.
    """

    teaching: Kind
    train: Kind
    validation: Kind
    test: Kind
    fold_ids: np.ndarray | None = None
    has_test_table: bool = False

    @property
    def splits(self) -> dict[str, Kind]:
        return {name: getattr(self, name) for name in ("teaching", "train", "validation", "test")}

    def map_splits(self, transform: Callable[[Kind], Cohort]) -> Dataset:
        teaching, train, validation, test = map(transform, self.splits.values())
        return Dataset(teaching, train, validation, test, self.fold_ids, self.has_test_table)

    def select_fields(self, field_names: Collection[str]) -> Dataset:
        return self.map_splits(lambda cohort: cohort.select_fields(field_names))


def compute_max_blanks(cohort: Cohort) -> int:
    """Return the maximum number of blank fields that the device accepts in a row.

    It is the maximum observed in `cohort` plus about a fifth of the field count.
    """
    first_columns = np.unique(map_columns_to_fields(cohort.fields), return_index=True)[1]
    max_observed_blanks = int(np.isnan(cohort.x[:, first_columns]).sum(1).max())
    field_count = len(cohort.fields)
    return max(
        max_observed_blanks, min(field_count - 1, max_observed_blanks + max(2, field_count // 5))
    )


def split_cohort(
    spec: Spec,
    cohort: Cohort,
    profile_cohort: Callable[[Cohort, np.ndarray], Cohort],
    read_test_cohort: Callable[[Cohort], Cohort] | None,
) -> Dataset:
    """Split `cohort` into a `Dataset`, stratified by outcome and grouped by unit.

    `profile_cohort` completes the fields from the teacher's training rows. If `read_test_cohort` is
    None, test rows are held out from `cohort`.
    """
    positions = splits.assign_split_positions(cohort.unit, cohort.y, spec.seed)
    test_fraction = 0 if read_test_cohort else TEST_FRACTION
    is_test = positions < test_fraction
    is_train = positions >= test_fraction + VALIDATION_FRACTION
    # Validation rows are withheld from the teacher only if the threshold must be tuned.
    is_teaching = is_train if spec.outcome.threshold is None else ~is_test
    fold_ids = None if read_test_cohort else _assign_folds(cohort, positions, spec.folds)
    if fold_ids is not None:
        is_teaching = np.ones(len(cohort), bool)
    split_masks = {"training": is_train, "validation": ~is_train & ~is_test}
    cohort = cohort.fit_time_grid(is_teaching)
    _check_split_sizes(cohort, split_masks | ({} if read_test_cohort else {"test": is_test}))
    cohort = profile_cohort(cohort, is_teaching)
    test = read_test_cohort(cohort) if read_test_cohort else cohort.select_rows(is_test)
    if not _has_both_outcomes(test):
        raise DataError("the test data needs rows with a bad outcome and rows with another")
    train, validation = (cohort.select_rows(row_mask) for row_mask in split_masks.values())
    return Dataset(
        cohort.select_rows(is_teaching),
        train,
        validation,
        test,
        fold_ids,
        read_test_cohort is not None,
    )


def _assign_folds(
    cohort: Cohort, split_positions: np.ndarray, fold_count: int
) -> np.ndarray | None:
    """Return each row's cross-validation fold, or None to use a holdout split.

    `split_positions` has one value in [0, 1) per row. Return None if `fold_count` is 0, `cohort`
    has more than `MAX_ROWS_TO_CROSS_VALIDATE` rows, or a fold's training rows lack an outcome or
    have fewer than 2 rows of a required class.
    """
    if not fold_count or len(cohort) > MAX_ROWS_TO_CROSS_VALIDATE:
        return None
    fold_ids = (split_positions * fold_count).astype(int)
    class_count = len(cohort.required_classes)
    for fold_index in np.unique(fold_ids):
        train_cohort = cohort.select_rows(fold_ids != fold_index)
        if (
            not _has_both_outcomes(train_cohort)
            or (np.bincount(train_cohort.y, None, class_count)[:class_count] < 2).any()
        ):
            return None
    return fold_ids


def _has_both_outcomes(cohort: Cohort) -> bool:
    return len(np.unique(cohort.is_bad[cohort.weights > 0])) == 2 if len(cohort) else False


def _check_split_sizes(cohort: Cohort, split_masks: dict[str, np.ndarray]) -> None:
    for class_mask, outcome_label in ((cohort.is_bad, "a bad"), (~cohort.is_bad, "another")):
        if (sample_count := count_people(cohort.person[class_mask])) < MIN_GROUP_SIZE:
            message_prefix = f"only {sample_count} people have" if sample_count else "nobody has"
            raise DataError(
                f"{message_prefix} {outcome_label} outcome; a model needs {MIN_GROUP_SIZE}. "
                "Check `bad`, or the cut-off and "
                "its unit, under [outcome]"
            )
    for split_name, row_mask in split_masks.items():
        if not _has_both_outcomes(cohort.select_rows(row_mask)):
            raise DataError(
                f"the {split_name} rows do not have both a bad outcome and another one: the "
                f"{len(np.unique(cohort.unit))} groups of rows are too few or too uneven to split. "
                "It takes 5 or more. Remove `group`, and give one site as the test table"
            )
    for code, label in enumerate(cohort.required_classes):
        if (sample_count := int(np.sum(cohort.y[split_masks["training"]] == code))) < 2:
            raise DataError(
                f"only {sample_count} training rows have the outcome {label!r}; is it a typo?"
            )
