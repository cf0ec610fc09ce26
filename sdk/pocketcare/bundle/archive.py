"""Read a .pcare file: a zip of JSON, raw arrays and two model files, with no code."""

from __future__ import annotations

import io
import json
import math
import os
import zipfile
import zlib
from collections.abc import Sequence
from hashlib import sha256
from typing import TYPE_CHECKING, Any, BinaryIO, NamedTuple

from ..errors import MALFORMED_DATA_ERRORS, BundleError
from .arrays import ArrayMapping, decode_arrays

if TYPE_CHECKING:
    import numpy as np

    from .keys import Keys
    from .manifest import Manifest

# To add a feature that affects predictions: add its name to CAPABILITIES, list it in `requires` of
# each bundle that uses it, and document it in docs/bundle.md. Readers ignore unknown keys, so only
# an unknown capability makes an old app reject the bundle. Increment FORMAT_VERSION only for a
# change that `requires` cannot express.
FORMAT_VERSION = 2
CAPABILITIES = frozenset(
    {
        "join",
        "log_calendar",
        "dates",
        "pairs",
        "blank_values",
        "net",
        "trees",
        "formula",
        "activity",
        "generator",
        "weeks",
        "questions",
        "danger",
        "checks",
        "bands",
        "treatments",
        "familiar",
        "calibration",
        "no_reference",
        "competing",
        "time_origin",
        "derived",
    }
)

MANIFEST = "manifest.json"
SIGNATURE = "signature.bin"
SIGNER = "signer.json"
ARRAYS = "arrays.bin"
MODEL_FILES = {"onnx": "model.onnx", "tflite": "model.tflite"}
# Names of the self-test input and output arrays of the counterfactual and week generators.
GENERATOR_TEST_ARRAYS = {
    "generator": ("self_test.inputs", "self_test.moves"),
    "weeks": ("self_test.week_inputs", "self_test.week_moves"),
}
SELF_TEST_TOLERANCE = 1e-4
MAX_MEMBERS = 16
MAX_MANIFEST_BYTES = 4 << 20
MAX_BYTES = 128 << 20
MAX_NESTING_DEPTH = 16
_MAX_DIRECTORY_BYTES = 1 << 14

BundleSource = str | os.PathLike[str] | bytes


class TrainingSummaries(NamedTuple):
    """Synthetic encoded rows that summarize the training data; none is a real record."""

    prototypes: np.ndarray
    background: np.ndarray
    marginals: np.ndarray
    quartiles: np.ndarray


class Bundle(NamedTuple):
    """The parsed contents of a .pcare file.

    `digest` identifies the contents independently of signing. `signature` is "none", "unchecked" or
    "trusted".
    """

    manifest: Manifest
    arrays: ArrayMapping
    files: dict[str, bytes]
    digest: str = ""
    signature: str = "none"
    format: int = FORMAT_VERSION
    signer: str = ""
    has_verdict_override: bool = False

    @property
    def summaries(self) -> TrainingSummaries:
        return TrainingSummaries(*(self.arrays[name] for name in TrainingSummaries._fields))

    @property
    def is_stopped(self) -> bool:
        """Return whether the verdict is "stop" and the signer has not overridden it."""
        verdict = self.manifest.get("verdict")
        return verdict is not None and verdict["level"] == "stop" and not self.has_verdict_override


def read_members(bundle_source: BundleSource) -> dict[str, bytes]:
    """Read every zip member of `bundle_source`, enforcing `MAX_MEMBERS` and `MAX_BYTES`."""
    try:
        with (
            io.BytesIO(bundle_source)
            if isinstance(bundle_source, bytes)
            else open(bundle_source, "rb") as file,
            zipfile.ZipFile(_check_central_directory(file)) as archive,
        ):
            return _extract_members(archive)
    except OSError as error:
        raise BundleError(
            f"cannot open {describe_source(bundle_source)}: {error.strerror or error}"
        ) from None
    except (
        zipfile.BadZipFile,
        zlib.error,
        EOFError,
        RuntimeError,
        ValueError,
        OverflowError,
    ) as error:
        raise BundleError(
            f"{describe_source(bundle_source)} is not a bundle, or is damaged: {error}"
        ) from None


def describe_source(bundle_source: BundleSource) -> str:
    return "the file" if isinstance(bundle_source, bytes) else str(bundle_source)


def read_bundle(bundle_source: BundleSource, trusted_keys: Keys | None = None) -> Bundle:
    """Read `bundle_source` and verify its size, signature, format version and checksums."""
    files = read_members(bundle_source)
    path = describe_source(bundle_source)
    manifest_bytes = files.pop(MANIFEST)
    signature = files.pop(SIGNATURE, None)
    signer_json = files.pop(SIGNER, b"")
    signer = ""
    if trusted_keys is not None or signer_json:
        from .keys import verify_signature

        signer = verify_signature(manifest_bytes, signer_json, signature, trusted_keys)
    signature_status = (
        "trusted" if trusted_keys is not None else "unchecked" if signature else "none"
    )
    try:
        manifest = json.loads(manifest_bytes)
        _check_nesting_depth(manifest)
        _check_compatibility(manifest, path)
        if manifest["format"] > 1 and signature and not signer_json:
            raise BundleError(f"{path} is damaged: its signature names no signer")
        digests = {name: sha256(data).hexdigest() for name, data in files.items()}
        if mismatches := digests.items() ^ manifest["checksums"].items():
            raise BundleError(f"{path} is damaged: {min(mismatches)[0]} fails its checksum")
        arrays = decode_arrays(files.pop(ARRAYS), manifest["arrays"])
        digest = sha256(manifest_bytes).hexdigest()
        has_verdict_override = bool(signer_json) and json.loads(signer_json).get("anyway") is True
        return Bundle(
            manifest,
            arrays,
            files,
            digest,
            signature_status,
            manifest["format"],
            signer,
            has_verdict_override,
        )
    except MALFORMED_DATA_ERRORS as error:
        raise BundleError(f"{path} has a malformed manifest: {error!r}") from None


def _check_compatibility(manifest: Any, path: str) -> None:
    if manifest["format"] not in range(1, FORMAT_VERSION + 1):
        raise BundleError(
            f"{path} has format {manifest['format']}, and this PocketCare reads up to format "
            f"{FORMAT_VERSION}: update the app"
        )
    requires = manifest["requires"] if manifest["format"] > 1 else []
    if type(requires) is not list:
        raise TypeError("requires is not a list")
    if unsupported_capabilities := sorted(set(requires) - CAPABILITIES):
        raise BundleError(
            f"{path} needs {unsupported_capabilities[0]!r:.60}, which this PocketCare lacks: update the app"
        )


def _check_central_directory(bundle_file: BinaryIO) -> BinaryIO:
    """Return `bundle_file` after checking its zip central directory against `_MAX_DIRECTORY_BYTES`.

    This stops `zipfile` from listing millions of members. A bundle must end with a non-ZIP64
    end-of-central-directory record.
    """
    bundle_file.seek(max(bundle_file.seek(0, os.SEEK_END) - 42, 0))
    tail = bundle_file.read(42)
    if (
        tail[20:24] != b"PK\5\6"
        or tail[:4] == b"PK\6\7"
        or int.from_bytes(tail[32:36], "little") > _MAX_DIRECTORY_BYTES
    ):
        raise ValueError("it is not a small zip file, or its end is missing")
    return bundle_file


def _check_nesting_depth(manifest: Any) -> None:
    containers = [manifest]
    for _ in range(MAX_NESTING_DEPTH):
        child_groups = (
            container.values() if type(container) is dict else container for container in containers
        )
        containers = [
            value for values in child_groups for value in values if type(value) in (dict, list)
        ]
    if containers:
        raise ValueError(f"it is nested more than {MAX_NESTING_DEPTH} deep")


def _extract_members(archive: zipfile.ZipFile) -> dict[str, bytes]:
    members = archive.infolist()
    sizes = {member.filename: member.file_size for member in members}
    if MANIFEST not in sizes or len(sizes) != len(members):
        raise ValueError("it needs one manifest.json and no doubled member")
    if len(sizes) > MAX_MEMBERS or sum(sizes.values()) > MAX_BYTES:
        raise ValueError(f"it unpacks to over {MAX_MEMBERS} members or {MAX_BYTES >> 20} MB")
    if sizes[MANIFEST] > MAX_MANIFEST_BYTES:
        raise ValueError(f"its manifest is over {MAX_MANIFEST_BYTES >> 20} MB")
    files = {}
    for member in members:
        if member.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED):
            raise ValueError(f"{member.filename} is not stored or deflated")
        with archive.open(member) as file:
            files[member.filename] = file.read(member.file_size + 1)
    return files


def check_self_test(
    actual_outputs: Sequence[float], expected_outputs: Sequence[float], backend: str
) -> None:
    errors = [abs(a - b) for a, b in zip(actual_outputs, expected_outputs, strict=False)]
    if len(actual_outputs) != len(expected_outputs) or math.isnan(sum(errors)):
        errors = [math.inf]
    if max(errors) > SELF_TEST_TOLERANCE:
        raise BundleError(f"the bundle fails its self-test on {backend}, by {max(errors):.2g}")


def get_generator_filenames(generator_name: str) -> dict[str, str]:
    return {backend: f"{generator_name}.{backend}" for backend in MODEL_FILES}
