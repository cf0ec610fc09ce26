"""Define the subgroups of test rows for which metrics are reported separately."""

from functools import singledispatch

import numpy as np

from pocketcare.bundle import MAX_VALUES
from pocketcare.inputs import normalize_category, normalize_id

from ..errors import ExportError
from ..spec.schema import Spec
from .churn.activity_dataset import ActivityCohort
from .cohort import Cohort
from .labels import get_distinct_labels
from .sources import Data, read_raw_table

# Maps each grouping variable to one label per test row.
Subgroups = dict[str, np.ndarray]


@singledispatch
def get_subgroups(test_cohort: Cohort, spec: Spec, user_table: Data | None) -> Subgroups:
    """Group the rows of `test_cohort` by each categorical feature, and by `spec.group`."""
    if user_table is not None:
        raise ExportError("a table of users goes with a log of events, and this spec has none")
    groups = {spec.group: test_cohort.site} if spec.group and test_cohort.site is not None else {}
    for field, codes in zip(test_cohort.inputs, test_cohort.x.T, strict=True):
        if field.values:
            labels = np.array([*field.values, "blank"], object)
            groups[field.name] = labels[np.nan_to_num(codes, nan=-1).astype(int)]
    return groups


@get_subgroups.register
def _get_user_subgroups(
    test_cohort: ActivityCohort, spec: Spec, user_table: Data | None
) -> Subgroups:
    """Group the rows of `test_cohort` by each column of `user_table`."""
    if user_table is None or spec.events is None:
        return {}
    columns = dict(
        read_raw_table(
            user_table, [spec.events.user], keep_other_columns=True, encoding=spec.encoding
        ).columns
    )
    row_index_by_user = {
        normalize_id(user): row_index
        for row_index, user in enumerate(columns.pop(spec.events.user))
    }
    row_indexes = np.array(
        [row_index_by_user.get(normalize_id(user), -1) for user in test_cohort.users]
    )[test_cohort.person]
    if (row_indexes < 0).all():
        raise ExportError(f"no {spec.events.user} in the table of users is among the test users")
    groups = {}
    for name, column_values in columns.items():
        labels = {normalize_category(label): label for label in get_distinct_labels(column_values)}
        if len(labels) <= MAX_VALUES:
            groups[name] = np.array(
                [
                    *(
                        labels.get(normalize_category(raw_value), "blank")
                        for raw_value in column_values
                    ),
                    "blank",
                ]
            )[row_indexes]
    return groups
