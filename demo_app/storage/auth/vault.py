"""Store records in a directory, encrypted under a passcode (envelope encryption).

Each record is a SecretBox under one random data key. The data key is in a SecretBox under a key
derived from the passcode with Argon2id, so changing the passcode rewrites no record.
"""

import json
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any
from unicodedata import normalize

from pocketcare import quarantine_path

from .. import files
from .rate_limiter import InvalidSecretError, RateLimiter

if TYPE_CHECKING:
    from nacl.secret import SecretBox

MIN_PASSCODE_LENGTH = 6
# Argon2id (passes, memory in bytes). With more memory, a 1 GB phone kills the app.
KDF_COST = (3, 64 * 2**20)
# Records are padded to a multiple of this, so file size reveals little about their content.
_PADDING_BLOCK_BYTES = 1024
# The key is stored twice, because losing it makes every record unreadable.
_KEY_FILES = ("key.json", "key-copy.json")
_RECORD_SUFFIX = ".box"


class CorruptVaultError(OSError):
    """Raised when a record, or every copy of the key, is corrupt."""


class VaultLockedError(PermissionError):
    """Raised when the vault was locked before a queued job ran."""


class Vault:
    def __init__(self, directory: Path) -> None:
        self._directory = directory
        self._key = b""
        self._rate_limiter = RateLimiter(directory.with_name(f"{directory.name}-attempts.json"))

    @property
    def is_open(self) -> bool:
        return bool(self._key)

    def is_initialized(self) -> bool:
        has_key = any((self._directory / name).exists() for name in _KEY_FILES)
        return has_key or any(self._directory.glob(f"*{_RECORD_SUFFIX}"))

    def create_key(self, passcode: str) -> None:
        from nacl import secret, utils

        if self.is_initialized():
            raise FileExistsError(f"{self._directory} already has a passcode")
        key = utils.random(secret.SecretBox.KEY_SIZE)
        self._write_key_files(key, passcode)
        self._key = key

    def unlock_vault(self, passcode: str) -> None:
        from nacl.exceptions import CryptoError

        with self._rate_limiter.track_attempt():
            key_records = [files.read_json(self._directory / name) for name in _KEY_FILES]
            error: OSError = CorruptVaultError("the key of the patient list is damaged")
            for key_record in key_records[:1] if key_records[0] == key_records[1] else key_records:
                try:
                    salt = bytes.fromhex(key_record["salt"])
                    encrypted_key = bytes.fromhex(key_record["key"])
                    self._key = _derive_secret_box(passcode, salt, *key_record["cost"]).decrypt(
                        encrypted_key
                    )
                    break
                except CryptoError:
                    error = InvalidSecretError("wrong passcode")
                except LookupError, TypeError, ValueError:
                    continue
            else:
                raise error
        if key_records[0] != key_records[1]:
            with suppress(OSError):
                self._write_key_files(self._key, passcode)

    def change_passcode(self, passcode: str) -> None:
        self._get_secret_box()
        self._write_key_files(self._key, passcode)

    def clear_key(self) -> None:
        self._key = b""

    def quarantine_records(self) -> None:
        """Clear the key, quarantine the encrypted vault directory, and reset the rate limiter.

        This is the recovery procedure for a forgotten passcode.
        """
        self.clear_key()
        quarantine_path(self._directory)
        self._rate_limiter.reset_failures()

    def list_record_names(self) -> list[str]:
        return [path.stem for path in self._directory.glob(f"*{_RECORD_SUFFIX}")]

    def has_record(self, record_name: str) -> bool:
        return self._get_record_path(record_name).exists()

    def read_record(self, record_name: str) -> dict[str, Any]:
        from nacl.exceptions import CryptoError

        try:
            return json.loads(
                self._get_secret_box().decrypt(self._get_record_path(record_name).read_bytes())
            )
        except CryptoError:
            raise CorruptVaultError(f"{self._get_record_path(record_name)} is damaged") from None

    def write_record(self, record_name: str, record: dict[str, Any]) -> None:
        plaintext = json.dumps(record).encode()
        files.write_file(
            self._get_record_path(record_name),
            self._get_secret_box().encrypt(
                plaintext + b" " * (-len(plaintext) % _PADDING_BLOCK_BYTES)
            ),
        )

    def remove_record(self, record_name: str) -> None:
        files.remove_file(self._get_record_path(record_name))

    def _get_record_path(self, record_name: str) -> Path:
        return self._directory / f"{record_name}{_RECORD_SUFFIX}"

    def _get_secret_box(self) -> SecretBox:
        from nacl.secret import SecretBox

        if not self._key:
            raise VaultLockedError("the patient list is locked")
        return SecretBox(self._key)

    def _write_key_files(self, data_key: bytes, passcode: str) -> None:
        from nacl import pwhash, utils

        salt = utils.random(pwhash.argon2id.SALTBYTES)
        encrypted_key = _derive_secret_box(passcode, salt, *KDF_COST).encrypt(data_key)
        for name in _KEY_FILES:
            key_record = {"salt": salt.hex(), "cost": KDF_COST, "key": encrypted_key.hex()}
            files.write_json(self._directory / name, key_record)


def _derive_secret_box(passcode: str, salt: bytes, pass_count: int, memory_bytes: int) -> SecretBox:
    from nacl.pwhash import argon2id
    from nacl.secret import SecretBox

    # Keyboards produce different Unicode sequences for the same accented character.
    normalized_passcode = normalize("NFKC", passcode).encode()
    return SecretBox(
        argon2id.kdf(SecretBox.KEY_SIZE, normalized_passcode, salt, pass_count, memory_bytes)
    )
