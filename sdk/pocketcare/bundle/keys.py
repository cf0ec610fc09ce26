"""Key encoding and signature verification for bundles and journals, using PyNaCl."""

from __future__ import annotations

import json
from collections.abc import Collection
from contextlib import suppress
from importlib import import_module
from typing import Any

from ..errors import (
    MALFORMED_DATA_ERRORS,
    BundleError,
    PocketCareError,
    format_install_hint,
    make_input_error,
)

Key = bytes | str
Keys = Key | Collection[Key]

_KEY_BYTES = 32
_MAX_SIGNER_BYTES = 4096
# Domain separation: another message signed with the same key cannot verify as a bundle.
_SIGNED_PREFIX = b"PocketCare bundle manifest\n"


def import_nacl(module_name: str, error_type: type[PocketCareError] = PocketCareError) -> Any:
    try:
        return import_module(f"nacl.{module_name}")
    except ImportError:
        raise error_type(format_install_hint("PyNaCl, which keys need,", "sign")) from None


def format_key(key: bytes, key_type: str) -> str:
    return f"pocketcare-{key_type}:{key.hex()}"


def parse_key(key: Key, key_type: str) -> bytes:
    """Return the 32 bytes of `key`, given as raw bytes, hex, or key-file text.

    The label of a key file must match `key_type`.
    """
    if isinstance(key, bytes) and len(key) == _KEY_BYTES:
        return key
    label, _, hex_digits = (
        (key.decode("latin-1") if isinstance(key, bytes) else str(key)).strip().rpartition(":")
    )
    is_hex = len(hex_digits) == 2 * _KEY_BYTES and set(hex_digits.lower()) <= set(
        "0123456789abcdef"
    )
    if not is_hex or label not in ("", f"pocketcare-{key_type}"):
        # Omit `key` from the message: it may be a secret key passed by mistake.
        raise make_input_error(
            "argument", f"that is not a {key_type} key, as `pocketcare-export keygen` writes one"
        )
    return bytes.fromhex(hex_digits)


def build_signed_message(manifest_bytes: bytes, signer_json: bytes) -> bytes:
    """Return the bytes to sign; the checksums in `manifest_bytes` cover every other member."""
    return _SIGNED_PREFIX + manifest_bytes + signer_json


def verify_signature(
    manifest_bytes: bytes, signer_json: bytes, signature: bytes | None, trusted_keys: Keys | None
) -> str:
    """Verify `signature` and return the signer's public key as hex.

    `signer_json` is the content of signer.json, which format 1 lacks. If `trusted_keys` is None,
    the key in `signer_json` is used. That detects corruption and distinguishes signers but does not
    authenticate them; without PyNaCl it is skipped and "" is returned.
    """
    if trusted_keys is not None:
        key_list = [trusted_keys] if isinstance(trusted_keys, bytes | str) else trusted_keys
        keys = [parse_key(key, "signing-public") for key in key_list]
        error_message = "is not signed by a trusted key"
    else:
        keys = _parse_signer_keys(signer_json)
        error_message = "was changed after it was signed, or is damaged"
    try:
        signing = import_nacl("signing", BundleError)
        exceptions = import_nacl("exceptions")
    except BundleError:
        if trusted_keys is None:
            return ""
        raise
    for key in keys if signature else ():
        with suppress(exceptions.CryptoError, ValueError):
            signing.VerifyKey(key).verify(
                build_signed_message(manifest_bytes, signer_json), signature
            )
            return key.hex()
    raise BundleError(f"the bundle {error_message}")


def _parse_signer_keys(signer_json: bytes) -> list[bytes]:
    try:
        return [bytes.fromhex(json.loads(signer_json[:_MAX_SIGNER_BYTES])["key"])]
    except MALFORMED_DATA_ERRORS:
        return []
