"""Build stage that loads the data and validates the spec against it, before any training."""

from dataclasses import dataclass
from typing import TYPE_CHECKING

from ...bundling.bundle_draft import serialize_advice_rules
from ...bundling.clinical import build_clinical_sections
from ...data.churn.activity_dataset import load_activity_dataset
from ...data.cohort import Cohort
from ...data.dataset import Dataset
from ...data.dummy_columns import add_exclusion_rules
from ...data.labels import find_label_indexes
from ...data.pooling import pool_rare_categories, recode_for_user_model
from ...data.sources import Data, RawTable
from ...data.subgroups import Subgroups, get_subgroups
from ...data.table_dataset import load_dataset
from ...errors import DataError
from ...findings import Findings
from ...privacy import MIN_GROUP_SIZE, has_min_group_size
from ...recourse.plans.cooccurrence import add_cooccurring_events
from ...spec.schema import Spec

if TYPE_CHECKING:
    from ...teachers.user_model.model import UserModel


@dataclass(frozen=True)
class BuildInputs:
    """The validated inputs of a build.

    `spec` includes the exclusion rules derived from the data. `dataset` has every field, before
    feature selection. `user_model`, if any, is bound to `dataset`.
    """

    spec: Spec
    dataset: Dataset
    test_subgroups: Subgroups
    users: Data | None
    user_model: UserModel | None


def load_data(
    spec: Spec,
    data_source: Data,
    test_source: Data | None,
    users_source: Data | None,
    user_model: UserModel | None,
    findings: Findings,
) -> BuildInputs:
    """Load and split `data_source` and `test_source`, and validate the rules in `spec`."""
    # A user model is already fitted, so it needs no cross-validation folds.
    split_spec = spec.model_copy(update={"folds": 0}) if user_model else spec
    load_splits = _load_event_log if spec.events else _load_table
    dataset = load_splits(split_spec, data_source, test_source, user_model, findings)
    if test_source is not None and not has_min_group_size(dataset.test.person):
        raise DataError(
            f"the test data needs {MIN_GROUP_SIZE} people, or its scores would expose them"
        )
    test_subgroups = get_subgroups(dataset.test, spec, users_source)
    spec = add_exclusion_rules(spec, dataset.teaching)
    # Validate the rules before training.
    build_clinical_sections(spec, dataset.train.fields, dataset.train.source_fields)
    return BuildInputs(spec, dataset, test_subgroups, users_source, user_model)


def _load_event_log(
    spec: Spec,
    data_source: Data,
    test_source: Data | None,
    user_model: UserModel | None,
    findings: Findings,
) -> Dataset:
    dataset = add_cooccurring_events(
        load_activity_dataset(spec, data_source, test_source, findings)
    )
    if user_model:
        user_model.bind_cohort(dataset.teaching, RawTable({}, "row", ()))
    return dataset


def _load_table(
    spec: Spec,
    data_source: Data,
    test_source: Data | None,
    user_model: UserModel | None,
    findings: Findings,
) -> Dataset:
    def bind_user_model(cohort: Cohort, raw_table: RawTable) -> list[bool]:
        assert user_model is not None
        return user_model.bind_cohort(recode_for_user_model(spec, cohort), raw_table)

    dataset = load_dataset(
        spec, data_source, test_source, findings, bind_user_model if user_model else None
    )
    dataset = pool_rare_categories(spec, dataset, findings)
    # Fail before training if the spec references a label that the table lacks.
    find_label_indexes(spec.outcome.good or (), dataset.train.classes, "outcome.good")
    serialize_advice_rules(spec, dataset.train.fields)
    return dataset
