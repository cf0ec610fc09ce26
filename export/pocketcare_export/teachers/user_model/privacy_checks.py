"""Check an exact conversion of a user model for k-anonymity violations."""

import numpy as np

from pocketcare.inference import load_trees

from ...data.cohort import Cohort
from ...data.dataset import Dataset
from ...device_models.converters.errors import ExactConversionError
from ...device_models.converters.trees import ExactTrees
from ...device_models.leaf_sizes import count_leaf_people
from ...errors import CheckError
from ...findings import Findings
from ...privacy import MIN_GROUP_SIZE, count_people, has_min_group_size
from ...utils.visits import compute_person_extremes

# Maps a column index to its split thresholds or knots in the converted model.
ThresholdsByColumn = dict[int, np.ndarray]

_MIN_PEOPLE_BEYOND_THRESHOLD = 3


def check_leaf_sizes(trees: ExactTrees, dataset: Dataset) -> ThresholdsByColumn:
    """Return the split thresholds of `trees` for each numeric column.

    Raise CheckError if a leaf covers fewer than `MIN_GROUP_SIZE` people in `dataset`.
    """
    cohort = _concatenate_training_rows(dataset)
    person_counts = trees.leaf_min_samples
    if person_counts.min() < MIN_GROUP_SIZE and person_counts.dtype.kind == "f":
        # XGBoost stores Hessian sums, which give only a lower bound, so count the table's rows too.
        person_counts = np.maximum(person_counts, count_leaf_people(trees.model, cohort))
    if count_people(cohort.person) < len(cohort):
        # The model counts rows, and one person may have several.
        person_counts = np.minimum(person_counts, count_leaf_people(trees.model, cohort))
    if small_leaf_count := np.count_nonzero(person_counts < MIN_GROUP_SIZE):
        raise CheckError(
            f"{small_leaf_count} leaves of your trees hold under {MIN_GROUP_SIZE} people, whom a "
            "lost phone would "
            'expose. Fit larger leaves, or set form = "net" to distil the trees, or '
            "allow_small_leaves = true"
        )
    device_model = load_trees(trees.model.arrays, cohort.fields)
    return {
        column: np.array(device_model.get_split_thresholds(column))
        for column, field in enumerate(cohort.inputs)
        if not field.values
    }


def check_bin_sizes(step_thresholds: ThresholdsByColumn, dataset: Dataset) -> None:
    """Raise ExactConversionError if a bin of `step_thresholds` violates k-anonymity.

    Each non-empty bin needs `MIN_GROUP_SIZE` people in `dataset`, because its weight discloses
    their outcomes.
    """
    cohort = _concatenate_training_rows(dataset)
    for column, thresholds in step_thresholds.items():
        is_present = ~np.isnan(cohort.x[:, column])
        bins = thresholds.searchsorted(cohort.x[is_present, column], "right")
        if not all(
            has_min_group_size(cohort.person[is_present][bins == index])
            for index in np.unique(bins)
        ):
            raise ExactConversionError(
                f"a bin of {cohort.inputs[column].name} holds under {MIN_GROUP_SIZE} people, and the spec "
                "does not set allow_small_leaves"
            )


def _concatenate_training_rows(dataset: Dataset) -> Cohort:
    """Concatenate the splits of `dataset` that the user model was fitted on."""
    other_splits = (
        [dataset.validation] if dataset.has_test_table else [dataset.validation, dataset.test]
    )
    return dataset.train.concatenate_rows(*other_splits)


def report_extreme_thresholds(
    thresholds: ThresholdsByColumn, dataset: Dataset, findings: Findings
) -> None:
    cohorts = [dataset.train, dataset.validation, dataset.test]
    inputs = dataset.train.inputs
    field_names = [
        inputs[column_index].name
        for column_index, values in thresholds.items()
        if _has_extreme_threshold(values, cohorts, column_index)
    ]
    if field_names:
        findings.add_finding(
            "extreme_cuts",
            f"your model cuts or bends {', '.join(field_names)} next to the most extreme values in the "
            'table, and those points ship as they are; form = "net" ships none.',
        )


def _has_extreme_threshold(
    thresholds: np.ndarray, cohorts: list[Cohort], column_index: int
) -> bool:
    """Return whether too few people in `cohorts` have any value on one side of a threshold."""
    person_counts = np.zeros((2, len(thresholds)), int)
    for cohort in cohorts:
        minima, maxima = compute_person_extremes(cohort.x[:, column_index], cohort.person)
        person_counts[0] += minima.searchsorted(thresholds)
        person_counts[1] += len(maxima) - maxima.searchsorted(thresholds)
    return bool((person_counts < _MIN_PEOPLE_BEYOND_THRESHOLD).any())
