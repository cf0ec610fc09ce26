"""Serialize a bundle to the bytes of a .pcare file."""

import io
import json
import zipfile
from collections.abc import Callable
from hashlib import sha256
from typing import Any

from pocketcare.bundle import ARRAYS, CAPABILITIES, MANIFEST, Bundle, Manifest

# The capabilities that a bundle requires if one of its serialized fields meets the condition.
_FIELD_CAPABILITIES: dict[str, Callable[[dict[str, Any]], bool]] = {
    "dates": lambda field: field["type"] == "date",
    "pairs": lambda field: "pair" in field,
    "blank_values": lambda field: "blank" in field,
}


def pack_bundle(bundle: Bundle) -> bytes:
    data = bytearray()
    array_index = {}
    for name, array in sorted(bundle.arrays.items()):
        data += bytes(-len(data) % 8)
        array_index[name] = {"dtype": array.dtype.str, "shape": array.shape, "offset": len(data)}
        data += array.tobytes()
    files = {ARRAYS: bytes(data), **bundle.files}
    checksums = {name: sha256(content).hexdigest() for name, content in files.items()}
    manifest = {
        "format": bundle.format,
        "requires": _list_required_capabilities(bundle.manifest),
        **bundle.manifest,
        "arrays": array_index,
        "checksums": checksums,
    }
    manifest_json = json.dumps(manifest, ensure_ascii=False, allow_nan=False, separators=(",", ":"))
    return create_zip({MANIFEST: manifest_json.encode(), **files})


def create_zip(contents_by_name: dict[str, bytes]) -> bytes:
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w") as archive:
        for name, content in contents_by_name.items():
            # ZipInfo's default timestamp is constant, so the archive is reproducible.
            archive.writestr(zipfile.ZipInfo(name), content, zipfile.ZIP_DEFLATED)
    return buffer.getvalue()


def _list_required_capabilities(manifest: Manifest) -> list[str]:
    """Return the model's `form` and what else in `manifest` a reader must support."""
    names = {manifest["model"]["form"], *CAPABILITIES & {*manifest, *manifest["model"]}}
    fields = [*manifest["fields"], *manifest.get("questions", ())]
    names.update(name for name, is_used in _FIELD_CAPABILITIES.items() if any(map(is_used, fields)))
    if "calendar" in manifest.get("activity", {}):
        names.add("log_calendar")
    if manifest.get("records", {}).get("outcome", {}).get("competing"):
        names.add("competing")
    if "origin" in manifest["outcome"]:
        names.add("time_origin")
    return sorted(names)
