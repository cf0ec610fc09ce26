"""Resolve a case's journal entries into assessments, and detect case ID collisions."""

from collections.abc import Collection
from itertools import groupby, pairwise
from operator import itemgetter

from pocketcare.events import SECONDS_PER_DAY
from pocketcare.inputs import normalize_text

from .spool import Record

# Self-reported ages are often approximate.
_AGE_TOLERANCE_YEARS = 10


def resolve_assessments(entries: list[Record], superseded_ids: Collection[str]) -> list[Record]:
    """Return the latest revision of each assessment in `entries`, in chronological order.

    Each keeps its original timestamp. An assessment whose latest revision is in `superseded_ids` is
    dropped.
    """
    visits = []
    for _, chain in groupby(entries, itemgetter("first_id")):
        chain_entries = list(chain)
        # A store that replaced a corrupt one restarts its sequence numbers, so its entries sort last.
        origin_device = min(chain_entries, key=lambda entry: entry["id"] != entry["first_id"])[
            "device"
        ]
        chain_entries.sort(key=lambda entry: entry["device"] != origin_device)
        versions = [entry for entry in chain_entries if entry["kind"] == "assessment"]
        if versions and versions[-1]["id"] not in superseded_ids:
            original_fields = {
                key: versions[0][key] for key in ("time", "seconds", "number", "device")
            }
            latest_fields = {
                key: next(
                    (entry[key] for entry in reversed(chain_entries) if entry[key] is not None),
                    None,
                )
                for key in ("case", "acted")
            }
            visits.append(versions[-1] | original_fields | latest_fields)
    return sorted(visits, key=get_sort_key)


def get_sort_key(entry: Record) -> tuple[float, int, str]:
    return entry["seconds"], entry["number"], entry["id"]


def has_identity_conflict(visits: list[Record]) -> bool:
    """Return whether `visits` from different devices disagree on age or sex.

    This happens when clinics assign the same case ID to different patients.
    """
    for earlier_visit, later_visit in pairwise(visits):
        if earlier_visit["device"] == later_visit["device"]:
            continue
        elapsed_years = (later_visit["seconds"] - earlier_visit["seconds"]) / SECONDS_PER_DAY / 365
        for name, earlier_value in earlier_visit["read"].items():
            if earlier_value is None or (later_value := later_visit["read"].get(name)) is None:
                continue
            if normalize_text(name) in ("sex", "gender") and earlier_value != later_value:
                return True
            is_age = normalize_text(name) in ("age", "age_years") and {
                type(earlier_value),
                type(later_value),
            } <= {
                int,
                float,
            }
            if is_age and abs(later_value - earlier_value) > _AGE_TOLERANCE_YEARS + elapsed_years:
                return True
    return False
