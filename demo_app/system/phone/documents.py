"""Access user-selected documents by URI, through the Storage Access Framework."""

import os
import stat
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import IO, Any

from jnius import JavaException

from ..interface import Folder, Problem, SystemCallError, is_bundle_name, recreate_directory
from .java import BINARY_MIME_TYPE, DocumentsContract

# Column names and a MIME type from DocumentsContract.Document.
_ID_COLUMN = "document_id"
_NAME_COLUMN = "_display_name"
_MIME_TYPE_COLUMN = "mime_type"
_DIRECTORY_MIME_TYPE = "vnd.android.document/directory"
# The SDK's bundle size limit. It stops a large file selected by mistake from filling storage.
MAX_BYTES = 128 << 20


class DocumentDirectory(Folder):
    def __init__(self, resolver: Any, staging_directory: Path, tree_uri: Any) -> None:
        self._resolver = resolver
        self._staging_directory = staging_directory
        self._tree_uri = tree_uri
        with _convert_errors("unreadable", "the folder"):
            self._document_id = DocumentsContract.getTreeDocumentId(tree_uri)
            self._uri = self._build_document_uri(self._document_id)
        self.name = get_display_name(resolver, self._uri)

    def bundles(self) -> list[Path]:
        with _convert_errors("unreadable", self.name):
            children_uri = DocumentsContract.buildChildDocumentsUriUsingTree(
                self._tree_uri, self._document_id
            )
            bundle_entries = sorted(
                (name, document_id)
                for name, document_id, mime_type in _query_rows(
                    self._resolver, children_uri, [_NAME_COLUMN, _ID_COLUMN, _MIME_TYPE_COLUMN]
                )
                if mime_type != _DIRECTORY_MIME_TYPE and is_bundle_name(name)
            )
            staging_directory = recreate_directory(self._staging_directory)
            # Use one directory per file, because some providers allow duplicate names.
            return [
                copy_document(
                    self._resolver,
                    self._build_document_uri(document_id),
                    recreate_directory(staging_directory / str(index)),
                    name,
                )
                for index, (name, document_id) in enumerate(bundle_entries)
            ]

    def put(self, path: Path) -> str:
        content = path.read_bytes()
        with _convert_errors("unwritable", self.name):
            # If the name exists, Android assigns the new file a different one.
            uri = DocumentsContract.createDocument(
                self._resolver, self._uri, BINARY_MIME_TYPE, path.name
            )
            if uri is None:
                raise OSError("no file could be made")
            try:
                self._write_and_verify_document(uri, content)
                return get_display_name(self._resolver, uri)
            except JavaException, OSError:
                with suppress(JavaException):
                    DocumentsContract.deleteDocument(self._resolver, uri)
                raise

    def _write_and_verify_document(self, uri: Any, content: bytes) -> None:
        with _open_document(self._resolver, uri, "w") as file:
            file.write(content)
            file.flush()
            # A provider may return a pipe, which does not support fsync.
            if stat.S_ISREG(os.fstat(file.fileno()).st_mode):
                os.fsync(file.fileno())
        with _open_document(self._resolver, uri, "r") as file:
            if file.read() != content:
                raise OSError("the copy differs from the file")

    def _build_document_uri(self, document_id: str) -> Any:
        return DocumentsContract.buildDocumentUriUsingTree(self._tree_uri, document_id)


def get_display_name(resolver: Any, uri: Any) -> str:
    with _convert_errors("unreadable", "what was chosen"):
        rows = _query_rows(resolver, uri, [_NAME_COLUMN])
        if not rows:
            raise OSError("it is not there")
        return rows[0][0]


def copy_document(resolver: Any, uri: Any, output_directory: Path, file_name: str) -> Path:
    # Prevent path traversal: `file_name` comes from another app.
    path = output_directory / (file_name.replace("/", "_").lstrip(".") or "bundle.pcare")
    with _convert_errors("unreadable", file_name), _open_document(resolver, uri, "r") as source:
        with path.open("wb") as destination:
            while destination.tell() <= MAX_BYTES and (block := source.read(1 << 20)):
                destination.write(block)
        if path.stat().st_size > MAX_BYTES:
            path.unlink()
            raise OSError("it is too large to be a bundle")
    return path


def _open_document(resolver: Any, uri: Any, mode: str) -> IO[bytes]:
    """Open `uri` by detaching its file descriptor, so that no data passes through pyjnius."""
    descriptor = resolver.openFileDescriptor(uri, mode)
    if descriptor is None:
        raise OSError("the app that holds it has stopped")
    return os.fdopen(descriptor.detachFd(), f"{mode}b")


def _query_rows(resolver: Any, uri: Any, column_names: list[str]) -> list[list[str]]:
    cursor = resolver.query(uri, column_names, None, None, None)
    if cursor is None:
        raise OSError("it is not there")
    try:
        # A provider may return the columns in a different order than requested.
        column_indexes = [cursor.getColumnIndexOrThrow(column) for column in column_names]
        rows = []
        while cursor.moveToNext():
            rows.append([cursor.getString(index) or "" for index in column_indexes])
        return rows
    finally:
        cursor.close()


@contextmanager
def _convert_errors(error_code: Problem, target_name: str) -> Iterator[None]:
    try:
        yield
    except (JavaException, OSError) as error:
        if isinstance(error, SystemCallError) and error.problem == error_code:
            raise
        verb = "read" if error_code == "unreadable" else "write to"
        raise SystemCallError(error_code, f"cannot {verb} {target_name}: {error}") from error
