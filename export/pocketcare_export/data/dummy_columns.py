"""Generate advice rules that keep mutually exclusive dummy columns exclusive."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from pocketcare import Field
from pocketcare.inputs import YES_ALIASES, are_yes_no_aliases, normalize_value

from ..errors import SpecError
from ..spec.schema import AdviceRule, Spec
from ..utils.statistics import label_connected_components
from .cohort import Cohort

# With this expected co-occurrence count, independent columns have none with probability 0.05.
_MIN_EXPECTED_OVERLAP = 3
_PREFIX_LENGTH = 3


class _DummyColumn(NamedTuple):
    """A binary column with its two labels and a row mask for each."""

    field: Field
    no_label: str
    yes_label: str
    is_no: np.ndarray
    is_yes: np.ndarray


def add_exclusion_rules(spec: Spec, cohort: Cohort) -> Spec:
    """Return `spec` with rules that forbid dummy-column combinations absent from `cohort`."""
    dummy_columns = (
        list(_find_dummy_columns(cohort)) if any(field.change for field in cohort.fields) else []
    )
    if not any(dummy.field.change for dummy in dummy_columns):
        return spec
    is_yes = np.array([dummy.is_yes for dummy in dummy_columns], np.float32)
    overlap = is_yes @ is_yes.T
    is_exclusive = np.zeros(overlap.shape, bool)
    for first_index, second_index in np.argwhere(overlap == 0).tolist():
        expected_overlap = (
            overlap[first_index, first_index] * overlap[second_index, second_index] / len(cohort)
        )
        prefixes = {
            dummy_columns[index].field.name[:_PREFIX_LENGTH]
            for index in (first_index, second_index)
        }
        is_exclusive[first_index, second_index] = first_index != second_index and (
            expected_overlap >= _MIN_EXPECTED_OVERLAP or len(prefixes) == 1
        )
    rules = list(spec.advice.rules)
    for dummy, exclusion_mask in zip(dummy_columns, is_exclusive, strict=True):
        if dummy.field.change and exclusion_mask.any():
            excluded_columns = [dummy_columns[index] for index in np.flatnonzero(exclusion_mask)]
            _require_categories([dummy, *excluded_columns])
            rules += [
                _make_rule(
                    {dummy.field.name: dummy.yes_label},
                    {
                        excluded_column.field.name: excluded_column.no_label
                        for excluded_column in excluded_columns
                    },
                )
            ]
    components = label_connected_components(len(is_exclusive), *np.nonzero(is_exclusive))
    for component in np.unique(components):
        members = [dummy_columns[index] for index in np.flatnonzero(components == component)]
        if len(members) > 1 and any(member.field.change for member in members):
            rules += _make_at_least_one_rules(members)
    return spec.model_copy(update={"advice": spec.advice.model_copy(update={"rules": rules})})


def _find_dummy_columns(cohort: Cohort) -> Iterator[_DummyColumn]:
    for field, values in zip(cohort.inputs, cohort.x.T, strict=True):
        if len(field.values) == 2 and are_yes_no_aliases(field.values):
            yes_code = int(normalize_value(field.values[1]) in YES_ALIASES)
            no_code = 1 - yes_code
            yield _DummyColumn(
                field,
                field.values[no_code],
                field.values[yes_code],
                values == no_code,
                values == yes_code,
            )
        elif not field.values and ((values == 0) | (values == 1) | np.isnan(values)).all():
            yield _DummyColumn(field, "0", "1", values == 0, values == 1)


def _require_categories(dummy_columns: list[_DummyColumn]) -> None:
    """Raise `SpecError` if any of `dummy_columns` is numeric, since rules accept only categories."""
    if not all(dummy.field.values for dummy in dummy_columns):
        column_names = ", ".join(dummy.field.name for dummy in dummy_columns)
        raise SpecError(
            f"{column_names} are mutually exclusive dummy columns, and advice may change one. Give each "
            'type = "category", or merge them into one category'
        )


def _make_at_least_one_rules(dummy_columns: list[_DummyColumn]) -> list[AdviceRule]:
    """Return a rule that requires one of `dummy_columns` to be set, if that holds in every row."""
    if np.all([dummy.is_no for dummy in dummy_columns], 0).any():
        return []
    _require_categories(dummy_columns)
    required_column, *other_columns = dummy_columns
    unset_labels = {
        other_column.field.name: other_column.no_label for other_column in other_columns
    }
    return [_make_rule(unset_labels, {required_column.field.name: required_column.yes_label})]


def _make_rule(condition: dict[str, str], consequence: dict[str, str]) -> AdviceRule:
    return AdviceRule.model_validate({"if": condition, "then": consequence})
