"""Build two versions of a bundle that differ in one field's unit."""

from pocketcare.bundle.archive import read_bundle
from support.factories import copy_bundle_with_version


def build_unit_change_bundles(ruled_path, directory):
    """Return bundle paths for version 1 (lactate in mmol/L) and version 2 (mg/dL).

    A lactate of 12 is a danger sign only in version 1.
    """
    manifest = read_bundle(ruled_path).manifest

    def write_version(version, unit, danger_rules):
        fields = [f | {"unit": unit} if f["name"] == "lactate" else f for f in manifest["fields"]]
        return copy_bundle_with_version(
            ruled_path, directory, version, fields=fields, danger=danger_rules
        )

    return write_version(1, "mmol/L", manifest["danger"]), write_version(
        2, "mg/dL", manifest["danger"][:-1]
    )
