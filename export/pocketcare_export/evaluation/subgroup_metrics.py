"""Compute metrics by site or subgroup, with small-cell suppression."""

from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from scipy.stats import norm

from ..data.subgroups import Subgroups
from ..findings import Finding
from ..privacy import MIN_GROUP_SIZE, has_min_group_size, is_k_anonymous_split
from .confidence_intervals import (
    Estimate,
    estimate_auc,
    estimate_observed_expected_ratio,
    estimate_proportion,
)
from .held_out import HeldOutPredictions
from .metrics import get_class_masks, has_min_class_sizes
from .model_evaluation import CALIBRATION_BOUNDS

# Above this subgroup count, the significance level is scaled down proportionally (Bonferroni).
_UNCORRECTED_GROUP_COUNT = 24


class GroupScore(NamedTuple):
    """Metrics of one subgroup. The last five fields are None if either class is too small.

    They are also None if the subgroup entered too late to show its risk.
    If the exact `sensitivity` would disclose a small count, only `sensitivity_range` is set.
    """

    column: str
    label: str
    rows: int
    mean_risk: float
    observed: float | None = None
    auc: Estimate | None = None
    observed_expected: Estimate | None = None
    sensitivity: Estimate | None = None
    sensitivity_range: tuple[float, float] | None = None

    def to_json(self) -> dict[str, Any]:
        return {
            key: value._asdict() if isinstance(value, Estimate) else value
            for key, value in self._asdict().items()
        }

    def format_sensitivity(self) -> str | None:
        if self.sensitivity:
            return f"{self.sensitivity.value:.0%}"
        if self.sensitivity_range:
            return "between {:.0%} and {:.0%}".format(*self.sensitivity_range)
        return None


def compute_group_scores(held_out: HeldOutPredictions, subgroups: Subgroups) -> list[GroupScore]:
    return [
        score for column in subgroups.items() for score in _compute_column_scores(held_out, *column)
    ]


def check_subgroups(
    held_out: HeldOutPredictions, subgroups: Subgroups, group_scores: list[GroupScore]
) -> Iterator[Finding]:
    """Test discrimination and calibration in `subgroups` of at least `MIN_GROUP_SIZE` people.

    `group_scores` is the result of `compute_group_scores` for `held_out` and `subgroups`. A failing
    subgroup is named even if its metrics are suppressed.
    """
    disclosed_scores = {(score.column, score.label): score for score in group_scores if score.auc}
    z_score = float(norm.isf(0.025 * min(1, _UNCORRECTED_GROUP_COUNT / max(len(group_scores), 1))))
    inverted_groups = []
    miscalibrated_groups = []
    for column, labels in subgroups.items():
        for label, indexes in _group_row_indexes(held_out, labels).items():
            if len(indexes) == len(labels):
                continue
            subgroup = held_out.rows.select_rows(indexes)
            if not subgroup.weights.any() or subgroup.has_unobserved_risk(
                held_out.outputs[indexes]
            ):
                continue
            risk = held_out.risk[indexes]
            score = disclosed_scores.get((column, label))
            if has_min_class_sizes(subgroup) and estimate_auc(subgroup, risk, z_score).high < 0.5:
                inverted_groups.append(_describe_group(column, label, score, "auc"))
            if estimate_observed_expected_ratio(subgroup, risk, z_score).is_outside_range(
                *CALIBRATION_BOUNDS
            ):
                miscalibrated_groups.append(
                    _describe_group(column, label, score, "observed_expected")
                )
    if inverted_groups:
        message = f"its AUC is worse than chance for {'; '.join(inverted_groups)}."
        yield Finding("group_backwards", message)
    if miscalibrated_groups:
        message = f"observed over expected is far from 1 for {'; '.join(miscalibrated_groups)}."
        yield Finding("group_miscalibrated", message)


def _describe_group(
    column_name: str, group_label: str, group_score: GroupScore | None, metric_name: str
) -> str:
    if group_score is None:
        return f"{column_name} = {group_label} (figures withheld)"
    metrics_text = (
        f"{getattr(group_score, metric_name)}, sensitivity {group_score.format_sensitivity()}"
    )
    return f"{column_name} = {group_label}: {metrics_text}"


def _group_row_indexes(
    held_out: HeldOutPredictions, group_labels: np.ndarray
) -> dict[str, np.ndarray]:
    """Map each of `group_labels` with at least `MIN_GROUP_SIZE` people to its row indexes."""
    indexes = pd.Series(group_labels).groupby(group_labels).indices
    return {
        str(label): row_indexes
        for label, row_indexes in indexes.items()
        if label != "" and has_min_group_size(held_out.rows.person[row_indexes])
    }


def _compute_column_scores(
    held_out: HeldOutPredictions, column_name: str, group_labels: np.ndarray
) -> Iterator[GroupScore]:
    test = held_out.rows
    indexes_by_group = _group_row_indexes(held_out, group_labels)
    # Subtracting a single group from the total would disclose the few rows outside it.
    if len(indexes_by_group) < 2:
        return
    class_masks = get_class_masks(test)

    def has_both_outcomes(row_indexes: np.ndarray) -> bool:
        return all(
            has_min_group_size(test.person[row_indexes[class_mask[row_indexes]]])
            for class_mask in class_masks
        )

    def has_disclosable_sensitivity(row_indexes: np.ndarray) -> bool:
        case_indexes = row_indexes[class_masks[0][row_indexes]]
        return is_k_anonymous_split(test.person[case_indexes], held_out.is_high[case_indexes])

    disclosable_groups = _select_disclosable_groups(indexes_by_group, len(test), has_both_outcomes)
    exact_rate_groups = _select_disclosable_groups(
        disclosable_groups, len(test), has_disclosable_sensitivity
    )
    for label, row_indexes in indexes_by_group.items():
        risk = held_out.risk[row_indexes]
        subgroup = test.select_rows(row_indexes)
        score = GroupScore(
            column_name, label, len(row_indexes), subgroup.compute_population_mean(risk)
        )
        is_observed = not subgroup.has_unobserved_risk(held_out.outputs[row_indexes])
        if label in disclosable_groups and is_observed and has_min_class_sizes(subgroup):
            sensitivity = estimate_proportion(
                subgroup, held_out.is_high[row_indexes], subgroup.is_bad
            )
            assert sensitivity is not None
            score = score._replace(
                observed=subgroup.prevalence,
                auc=estimate_auc(subgroup, risk),
                observed_expected=estimate_observed_expected_ratio(subgroup, risk),
                sensitivity=sensitivity if label in exact_rate_groups else None,
                sensitivity_range=_coarsen_rate(sensitivity.value, int(subgroup.is_bad.sum())),
            )
        yield score


def _select_disclosable_groups(
    indexes_by_group: dict[str, np.ndarray],
    row_count: int,
    is_disclosable: Callable[[np.ndarray], bool],
) -> dict[str, np.ndarray]:
    """Filter `indexes_by_group` by `is_disclosable`, with complementary suppression.

    If the remainder of the `row_count` rows fails `is_disclosable`, the smallest group is
    suppressed too.
    """
    disclosable_groups = {
        label: row_indexes
        for label, row_indexes in indexes_by_group.items()
        if is_disclosable(row_indexes)
    }
    if disclosable_groups:
        remaining_indexes = np.delete(
            np.arange(row_count), np.concatenate(list(disclosable_groups.values()))
        )
        if len(remaining_indexes) and not is_disclosable(remaining_indexes):
            del disclosable_groups[
                min(disclosable_groups, key=lambda label: len(disclosable_groups[label]))
            ]
    return disclosable_groups


def _coarsen_rate(rate: float, row_count: int) -> tuple[float, float]:
    """Return the bounds of the equal-width bin that contains `rate`.

    There are at most 10 bins, each spanning at least `MIN_GROUP_SIZE` of the `row_count` rows.
    """
    bin_count = min(max(row_count // MIN_GROUP_SIZE, 1), 10)
    bin_index = min(int(rate * bin_count), bin_count - 1)
    return bin_index / bin_count, (bin_index + 1) / bin_count
