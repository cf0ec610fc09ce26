"""Install, list, load and roll back the models on a device."""

from __future__ import annotations

import os
import sqlite3
from dataclasses import dataclass
from pathlib import Path

from ..bundle.archive import MAX_BYTES
from ..bundle.keys import Keys
from ..errors import BundleError, OlderVersionError, format_suggestion
from ..model import Model, load
from .database import Database
from .signers import SignatureInfo, check_same_signer, read_signature_info

MAX_RETAINED_VERSIONS = 3
_APPLICATION_ID = 0x50434D4C
# `turn` orders a model's versions by activation. The highest is active, and a rolled-back version
# has NULL. An evicted version retains only its digest, but a rolled-back one retains its content
# until the next install, so that its signer stays known.
_MIGRATIONS = (
    (
        "CREATE TABLE models (name TEXT NOT NULL, version INTEGER NOT NULL, digest TEXT NOT NULL, "
        "turn INTEGER, content BLOB, PRIMARY KEY (name, version))",
    ),
)
_DEACTIVATE_SQL = "UPDATE models SET turn = NULL WHERE name = ? AND version = ?"


@dataclass(frozen=True)
class Installed:
    """An installed model. `previous` is the version that `roll_back` would restore."""

    name: str
    version: int
    previous: int | None


class Library:
    """A model library. With `trusted_keys`, it installs and loads only bundles signed by one of
    them.

    Without them, `install` requires `allow_unsigned`, and a model that was installed signed accepts
    updates only from the same signer.
    """

    def __init__(
        self,
        directory: str | os.PathLike[str],
        trusted_keys: Keys | None = None,
        allow_unsigned: bool = False,
    ) -> None:
        self._database = Database(Path(directory, "models.db"), _APPLICATION_ID, _MIGRATIONS)
        self._allow_unsigned = allow_unsigned
        self._trusted_keys = trusted_keys

    def install(
        self, path: str | os.PathLike[str], allow_older: bool = False, only_if_new: bool = False
    ) -> Installed:
        """Validate, self-test and activate the bundle at `path`, atomically.

        `only_if_new` skips a version that was installed before, so that scanning a directory at
        every start does not undo a rollback. A corrupt stored copy is repaired in either case.
        """
        if self._trusted_keys is None and not self._allow_unsigned:
            raise BundleError(
                "this library cannot check who signed a bundle: give it trusted_keys, or "
                "allow_unsigned=True to install anybody's"
            )
        try:
            # Read once, so that the validated bytes are the stored bytes.
            with open(path, "rb") as file:
                content = file.read(min(os.fstat(file.fileno()).st_size, MAX_BYTES))
        except OSError as error:
            raise BundleError(f"cannot open {path}: {error.strerror}") from None
        model = load(content, trusted_keys=self._trusted_keys)
        name = model.name
        version = model.version
        new_signature = read_signature_info(content)
        with self._database.open_transaction() as connection:
            stored_contents = _read_stored_bundles(connection, name)
            retained_versions = _list_retained_versions(connection, name)
            signatures = {
                stored_version: read_signature_info(stored_content)
                for stored_version, stored_content in stored_contents.items()
            }
            untrusted_versions = {
                stored_version
                for stored_version in stored_contents
                if self._is_signature_untrusted(signatures[stored_version])
            }
            was_installed = _is_model_installed(
                connection, model, allow_digest_mismatch=version in untrusted_versions
            )
            is_skipped = only_if_new and was_installed
            if (
                retained_versions
                and retained_versions[0] in untrusted_versions
                and (version in retained_versions or version < retained_versions[0])
            ):
                is_skipped = False  # required, because the active version cannot be loaded
            should_activate = not is_skipped and not (
                was_installed and retained_versions[:1] == [version]
            )
            should_replace_content = (
                was_installed and stored_contents.get(version, content) != content
            )
            # An unsigned copy may repair an unsigned one, but never replaces a signed one.
            if should_activate or (
                should_replace_content and _has_any_signature(new_signature, signatures[version])
            ):
                self._check_signer(name, signatures, new_signature)
            if should_activate and model.is_stopped:
                raise BundleError(
                    f'{name} version {version} has the verdict "stop". Read its report; to use it '
                    "all the same, sign it with --anyway"
                )
            if should_activate:
                current_version = next(
                    (
                        stored_version
                        for stored_version in retained_versions
                        if stored_version not in untrusted_versions
                    ),
                    version,
                )
                if version < current_version and not allow_older:
                    raise OlderVersionError(
                        f"{name} version {version} is older than version {current_version}, "
                        + (
                            "which is in use"
                            if current_version == retained_versions[0]
                            else "which is kept"
                        )
                    )
                # Delete newer untrusted versions, so that their signed copies count as new.
                connection.executemany(
                    "DELETE FROM models WHERE name = ? AND version = ?",
                    [
                        (name, stored_version)
                        for stored_version in retained_versions
                        if stored_version in untrusted_versions and stored_version > version
                    ],
                )
                _activate_version(connection, model, content)
            elif should_replace_content:
                update_sql = "UPDATE models SET content = ? WHERE name = ? AND version = ?"
                connection.execute(update_sql, (content, name, version))
            return _get_installed_model(connection, name)

    def _is_signature_untrusted(self, signature_info: SignatureInfo) -> bool:
        """Return whether `signature_info` fails verification against the trusted keys.

        Return False if there are no trusted keys or its manifest is unreadable, so that corruption
        cannot permit a downgrade.
        """
        return (
            self._trusted_keys is not None
            and bool(signature_info.manifest)
            and not signature_info.is_signed_by(self._trusted_keys)
        )

    def _check_signer(
        self,
        model_name: str,
        signatures_by_version: dict[int, SignatureInfo],
        new_signature: SignatureInfo,
    ) -> None:
        signed_copies = [
            signature_info
            for signature_info in signatures_by_version.values()
            if _has_any_signature(signature_info)
        ]
        if signed_copies and self._trusted_keys is None:
            latest_signature = next(
                (signature_info for signature_info in signed_copies if signature_info.key),
                signed_copies[0],
            )
            check_same_signer(model_name, latest_signature, new_signature)

    def models(self) -> tuple[Installed, ...]:
        with self._database.open_transaction(writable=False) as connection:
            names = connection.execute("SELECT DISTINCT name FROM models ORDER BY name").fetchall()
            return tuple(_get_installed_model(connection, name) for (name,) in names)

    def load(self, name: str, backend: str = "auto") -> Model:
        with self._database.open_transaction(writable=False) as connection:
            content = _read_bundle_bytes(
                connection, name, _get_installed_model(connection, name).version
            )
        return load(content, backend, self._trusted_keys)

    def roll_back(self, name: str) -> Installed:
        """Reactivate the previous version of `name`, if it still passes validation."""
        with self._database.open_transaction() as connection:
            current = _get_installed_model(connection, name)
            if current.previous is None:
                raise BundleError(f"{name} has no earlier version to go back to")
            load(
                _read_bundle_bytes(connection, name, current.previous),
                trusted_keys=self._trusted_keys,
            )
            connection.execute(_DEACTIVATE_SQL, (name, current.version))
            return _get_installed_model(connection, name)


def _list_retained_versions(connection: sqlite3.Connection, model_name: str) -> list[int]:
    query = "SELECT version FROM models WHERE name = ? AND turn IS NOT NULL ORDER BY turn DESC"
    return [version for (version,) in connection.execute(query, (model_name,))]


def _get_installed_model(connection: sqlite3.Connection, model_name: str) -> Installed:
    versions = _list_retained_versions(connection, model_name)
    if not versions:
        installed_names = [
            stored_name for (stored_name,) in connection.execute("SELECT DISTINCT name FROM models")
        ]
        raise BundleError(
            f"no model {model_name!r} is installed"
            + (f": {format_suggestion(model_name, installed_names)}" if installed_names else "")
        )
    return Installed(model_name, versions[0], versions[1] if len(versions) > 1 else None)


def _read_bundle_bytes(connection: sqlite3.Connection, model_name: str, version: int) -> bytes:
    query = "SELECT content FROM models WHERE name = ? AND version = ?"
    return connection.execute(query, (model_name, version)).fetchone()[0]


def _read_stored_bundles(connection: sqlite3.Connection, model_name: str) -> dict[int, bytes]:
    """Return the stored bundle bytes of `model_name` by version, most recently installed first."""
    query = "SELECT version, content FROM models WHERE name = ? AND content NOT NULL ORDER BY rowid DESC"
    return dict(connection.execute(query, (model_name,)))


def _has_any_signature(*signatures: SignatureInfo) -> bool:
    return any(signature_info.signature or signature_info.key for signature_info in signatures)


def _is_model_installed(
    connection: sqlite3.Connection, model: Model, allow_digest_mismatch: bool
) -> bool:
    """Return whether `model` was ever installed with the same name, version and digest.

    Raise BundleError if its version was installed with another digest, unless
    `allow_digest_mismatch`.
    """
    query = "SELECT digest FROM models WHERE name = ? AND version = ?"
    stored_row = connection.execute(query, (model.name, model.version)).fetchone()
    if stored_row and stored_row[0] != model.digest and not allow_digest_mismatch:
        raise BundleError(
            f"another bundle was already installed as {model.name} version {model.version}; "
            "give this one a new version"
        )
    return stored_row == (model.digest,)


def _activate_version(connection: sqlite3.Connection, model: Model, bundle_bytes: bytes) -> None:
    connection.execute(
        "REPLACE INTO models VALUES (?, ?, ?, (SELECT coalesce(max(turn), 0) + 1 FROM models), ?)",
        (model.name, model.version, model.digest, bundle_bytes),
    )
    connection.executemany(
        _DEACTIVATE_SQL,
        [
            (model.name, version)
            for version in _list_retained_versions(connection, model.name)[MAX_RETAINED_VERSIONS:]
        ],
    )
    connection.execute(
        "UPDATE models SET content = NULL WHERE name = ? AND turn IS NULL", (model.name,)
    )
