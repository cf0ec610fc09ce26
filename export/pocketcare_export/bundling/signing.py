"""Generate a programme's keys, sign bundles and decrypt journals."""

import json
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

import pocketcare
from pocketcare.bundle import (
    MANIFEST,
    SIGNATURE,
    SIGNER,
    build_signed_message,
    format_key,
    import_nacl,
    parse_key,
    read_bundle,
    read_members,
)
from pocketcare.errors import MALFORMED_DATA_ERRORS
from pocketcare.utils import write_atomically

from ..errors import ExportError
from .packing import create_zip


def generate_key_pair(base_path: Path, key_purpose: str) -> tuple[Path, Path]:
    """Write a key pair at `base_path`, and return the secret and public key paths.

    Signing keys are Ed25519. Journal keys are Curve25519, for libsodium's sealed boxes.
    """
    secret_path, public_path = (
        base_path.with_name(base_path.name + suffix) for suffix in (".key", ".pub")
    )
    if secret_path.exists() or public_path.exists():
        raise ExportError(
            f"{secret_path} or {public_path} exists already, and keys are never replaced"
        )
    if key_purpose == "signing":
        secret_key = import_nacl("signing").SigningKey.generate()
        public_key = secret_key.verify_key
    else:
        secret_key = import_nacl("public").PrivateKey.generate()
        public_key = secret_key.public_key
    for path, key, kind, mode in (
        (secret_path, secret_key, "secret", 0o600),
        (public_path, public_key, "public", 0o644),
    ):
        with write_atomically(path) as temporary_path:
            temporary_path.touch(mode)
            temporary_path.write_text(format_key(bytes(key), f"{key_purpose}-{kind}") + "\n")
    return secret_path, public_path


def sign_bundle(bundle_path: Path, key_path: Path, force: bool = False) -> None:
    """Sign the bundle at `bundle_path` in place with the secret key at `key_path`.

    A bundle whose verdict is "stop" requires `force`, which is recorded in the signed data.
    """
    secret_key = import_nacl("signing").SigningKey(
        parse_key(key_path.read_bytes(), "signing-secret")
    )
    members = read_members(bundle_path)
    contents = read_bundle(bundle_path)
    signer_json = b""
    verdict = contents.manifest.get("verdict")
    is_stopped = verdict is not None and verdict["level"] == "stop"
    if verdict and is_stopped and not force:
        raise ExportError(
            f'the verdict on {bundle_path} is "stop" ({", ".join(verdict["findings"])}), so it was not '
            "signed. Read its report. To sign it all the same, add --anyway, which is recorded"
        )
    # Omit the signer record from a format 1 bundle, for apps that read only that format.
    if contents.format > 1:
        signer = {"key": bytes(secret_key.verify_key).hex()} | (
            {"anyway": True} if is_stopped else {}
        )
        signer_json = members[SIGNER] = json.dumps(signer).encode()
    members[SIGNATURE] = secret_key.sign(
        build_signed_message(members[MANIFEST], signer_json)
    ).signature
    with write_atomically(bundle_path) as temporary_path:
        temporary_path.write_bytes(create_zip(members))
        pocketcare.load(temporary_path, trusted_keys=bytes(secret_key.verify_key))


def load_sealed_box(key_path: Path) -> Any:
    nacl_public = import_nacl("public")
    return nacl_public.SealedBox(
        nacl_public.PrivateKey(parse_key(key_path.read_bytes(), "journal-secret"))
    )


def decrypt_entry(sealed_boxes: Sequence[Any], ciphertext_hex: str) -> dict[str, Any] | None:
    """Decrypt `ciphertext_hex`, or return None if it is corrupt or no `sealed_boxes` key matches."""
    for box in sealed_boxes:
        with suppress(import_nacl("exceptions").CryptoError):
            return json.loads(box.decrypt(bytes.fromhex(ciphertext_hex)))
    return None


def decrypt_journal(journal_path: Path, key_path: Path) -> list[dict[str, Any]]:
    """Return the entries at `journal_path`, each with its answers and result.

    An entry that the key at `key_path` cannot decrypt has an `error` instead.
    """
    boxes = [load_sealed_box(key_path)]
    entries = []
    for line_number, line in enumerate(journal_path.read_bytes().splitlines(), 1):
        try:
            entry = json.loads(line)
            if entry.keys() & {"format", "learner"}:  # a non-journal line of a full export
                continue
            if ciphertext_hex := entry.pop("sealed"):
                entry |= decrypt_entry(boxes, ciphertext_hex) or {
                    "error": "sealed for another key, or damaged"
                }
        except MALFORMED_DATA_ERRORS:
            entry = {"error": f"line {line_number} is not a journal entry"}
        entries.append(entry)
    return entries
