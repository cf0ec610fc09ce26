"""Edit a released bundle, and repair its offsets and checksums so that its validation runs."""

import io
import json
import zipfile
from functools import cache
from hashlib import sha256
from unittest.mock import patch

import pocketcare
from pocketcare.bundle.archive import read_bundle
from support.released import FIXTURES

FORMAT_2_FIXTURES = FIXTURES.with_name("format-2")
CASES = json.loads((FORMAT_2_FIXTURES / "answers.json").read_text())


@cache
def _read_fixture(name):
    return read_bundle(FORMAT_2_FIXTURES / f"{name}.pcare")


def unpack_fixture(name):
    """Return mutable copies of the manifest and the arrays of the fixture `name`."""
    bundle = _read_fixture(name)
    arrays = {key: bundle.arrays[key].copy() for key in bundle.arrays}
    return json.loads(json.dumps(bundle.manifest)), arrays


def serialize_arrays(manifest, arrays):
    """Index `arrays` in `manifest`, and return their bytes."""
    manifest["arrays"] = {}
    array_bytes = bytearray()
    for name, values in arrays.items():
        entry = {"dtype": values.dtype.str, "shape": list(values.shape), "offset": len(array_bytes)}
        manifest["arrays"][name] = entry
        array_bytes += values.tobytes()
    return array_bytes


def pack_bundle(manifest, array_bytes):
    """Return a bundle without model files, which the built-in backend does not read."""
    checksums = {"arrays.bin": sha256(array_bytes).hexdigest()}
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w") as archive:
        archive.writestr("manifest.json", json.dumps(manifest | {"checksums": checksums}))
        archive.writestr("arrays.bin", array_bytes)
    return buffer.getvalue()


def load_without_self_test(content):
    """Load `content` as if its expected outputs had been recomputed, as a forger could do."""

    def accept_outputs(*_arguments):
        pass

    with (
        patch("pocketcare.inference.scorer.check_self_test", accept_outputs),
        patch("pocketcare.inference.generator.check_self_test", accept_outputs),
    ):
        return pocketcare.load(content, "numpy")


def load_forged_bundle(manifest, arrays):
    return load_without_self_test(pack_bundle(manifest, serialize_arrays(manifest, arrays)))
