"""Read a stored bundle's signature, and verify that an update has the same signer."""

from __future__ import annotations

import io
import json
import zipfile
import zlib
from typing import NamedTuple

from ..bundle.archive import MANIFEST, SIGNATURE, SIGNER
from ..bundle.keys import Keys, import_nacl, verify_signature
from ..errors import MALFORMED_DATA_ERRORS, BundleError

_CORRUPTION_ERRORS = (
    zipfile.BadZipFile,
    zlib.error,
    EOFError,
    RuntimeError,
    OSError,
    *MALFORMED_DATA_ERRORS,
)


class SignatureInfo(NamedTuple):
    """A bundle's signature and the signed data. `key` is the declared signer; format 1 has none."""

    manifest: bytes = b""
    signer_record: bytes = b""
    signature: bytes = b""
    key: str = ""

    def is_signed_by(self, public_keys: Keys) -> bool:
        # Raise if PyNaCl is missing: the result is unknown, not False.
        import_nacl("signing", BundleError)
        try:
            verify_signature(self.manifest, self.signer_record, self.signature, public_keys)
        except BundleError:
            return False
        return True


def read_signature_info(bundle_bytes: bytes) -> SignatureInfo:
    """Read the signature from `bundle_bytes`, which passed `load` at install but may be corrupt.

    The field of an unreadable archive member is empty.
    """
    signer_record = _read_archive_member(bundle_bytes, SIGNER)
    try:
        key = bytes.fromhex(json.loads(signer_record)["key"]).hex()
    except MALFORMED_DATA_ERRORS:
        key = ""
    return SignatureInfo(
        _read_archive_member(bundle_bytes, MANIFEST),
        signer_record,
        _read_archive_member(bundle_bytes, SIGNATURE),
        key,
    )


def _read_archive_member(bundle_bytes: bytes, member_name: str) -> bytes:
    try:
        with zipfile.ZipFile(io.BytesIO(bundle_bytes)) as archive:
            return archive.read(member_name)
    except _CORRUPTION_ERRORS:
        return b""


def check_same_signer(
    model_name: str, stored_signature: SignatureInfo, new_signature: SignatureInfo
) -> None:
    """Raise BundleError unless `new_signature` has the same signer as `stored_signature`.

    If either declares a key, the other must verify under it. Two format 1 bundles cannot be
    compared.
    """
    if not new_signature.signature:
        reason = "is unsigned"
    elif stored_signature.key:
        reason = "" if new_signature.is_signed_by(stored_signature.key) else "has another signer"
    elif (
        new_signature.key
        and new_signature._replace(signer_record=stored_signature.signer_record, key="")
        != stored_signature
    ):
        # Else it repairs the stored copy.
        reason = "" if stored_signature.is_signed_by(new_signature.key) else "has another signer"
    else:
        reason = ""
    if reason:
        raise BundleError(
            f"{model_name} was installed signed, and this bundle {reason}: sign it with the same key, "
            "or give the library trusted_keys"
        )
