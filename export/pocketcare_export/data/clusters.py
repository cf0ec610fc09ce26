"""Assign rows to people, and to the units that splits and confidence intervals keep together."""

import numpy as np
import pandas as pd

from ..privacy import count_people
from ..spec.schema import Spec
from ..utils.progress import log_message
from . import splits
from .audit.audit_table import AuditResult
from .audit.id_columns import get_person_ids, is_person_group


def assign_person_and_unit_ids(
    spec: Spec, audit_result: AuditResult, x: np.ndarray, is_kept: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Return a person id and a unit id for each row of `x`. No person spans two units."""
    raw_ids = {
        key: get_person_ids(audit_result.columns[name])[is_kept]
        for key, name in (("group", spec.group), ("person", audit_result.person_column))
        if name in audit_result.columns
    }
    ids = {key: splits.fill_missing_ids(codes) for key, codes in raw_ids.items()}
    duplicate_groups = splits.group_duplicate_rows(x)
    person_ids = ids.get("person", duplicate_groups)
    if (
        ids.keys() == {"group"}
        and spec.person is None
        and is_person_group(audit_result.columns[str(spec.group)], raw_ids["group"])
    ):
        log_message(f"Each {spec.group} counts as one person; set `person` if that is wrong.")
        person_ids = ids["group"]
    unit_ids = splits.merge_groups(duplicate_groups, *ids.values())
    if not ids:
        return person_ids, unit_ids
    declared_unit_ids = splits.merge_groups(*ids.values())
    if len(ids) == 2 and count_people(declared_unit_ids) < 0.8 * min(
        map(count_people, ids.values())
    ):
        # People who move between groups have chained the groups together.
        declared_unit_ids = _assign_main_groups(ids["person"], ids["group"])
    if 2 * count_people(unit_ids) < count_people(declared_unit_ids):
        # Chance duplicates have merged too many groups, so use only the declared ids.
        unit_ids = declared_unit_ids
    return person_ids, unit_ids


def _assign_main_groups(person_ids: np.ndarray, group_ids: np.ndarray) -> np.ndarray:
    """Return for each row the group that has the most rows of its person."""
    pair_counts = pd.DataFrame({"person": person_ids, "group": group_ids}).value_counts()
    main_groups = pair_counts.reset_index().drop_duplicates("person").set_index("person")["group"]
    return main_groups[person_ids].to_numpy()
