"""Detect a text file's encoding and decode it."""

from __future__ import annotations

import gzip
import io
import os
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import chain
from pathlib import Path
from typing import Any

from ..errors import InputError, make_input_error

FilePath = str | os.PathLike[str]

MAX_TEXT_BYTES = 32 << 20
MAX_LINE_CHARACTERS = 1 << 20
_SAMPLE_BYTES = 2 << 20
_BLOCK_CHARACTERS = 1 << 15
# Encodings that spreadsheets write. A table has too few non-ASCII characters to detect among all.
_ENCODINGS = (
    *("ascii", "utf-8", "utf-8-sig", "utf-16", "utf-16-le"),
    *("cp1252", "cp1251", "cp1256", "gb18030"),
)


def make_read_error(path: FilePath, cause: str) -> InputError:
    return make_input_error("unreadable_file", f"cannot read {os.fspath(path)}: {cause}")


@contextmanager
def open_binary_file(path: FilePath) -> Iterator[Any]:
    try:
        with (gzip.open if Path(path).suffix.lower() == ".gz" else open)(path, "rb") as file:
            if not file.seekable():
                raise make_read_error(path, "it is read more than once, so it cannot be a pipe")
            yield file
    except (OSError, EOFError, zlib.error) as error:
        raise make_read_error(path, getattr(error, "strerror", None) or str(error)) from None


@contextmanager
def open_text_file(path: FilePath, encoding: str) -> Iterator[io.TextIOWrapper]:
    try:
        with open_binary_file(path) as file, io.TextIOWrapper(file, encoding) as text_file:
            yield text_file
    except UnicodeError:
        cause = f"not all of it is {encoding} text; save it as UTF-8, or name its encoding"
        raise make_read_error(path, cause) from None


def check_encoding(encoding: str) -> None:
    try:
        "a".encode(encoding)
    except (LookupError, ValueError):
        message = f"unknown encoding {encoding!r}: use a name such as utf-8, cp1252 or shift_jis"
        raise make_input_error("argument", message) from None


def detect_encoding(path: FilePath) -> str:
    from chardet import detect

    with open_binary_file(path) as file:
        sample = file.read(_SAMPLE_BYTES)
    if len(sample) == _SAMPLE_BYTES:
        sample = sample[: sample.rfind(b"\n")]
    encoding = detect(sample, max_bytes=_SAMPLE_BYTES, include_encodings=_ENCODINGS)["encoding"]
    if encoding is None:
        raise make_read_error(path, "it is not text; save it as CSV")
    # For an ASCII sample assume UTF-8, the only guess that raises an error later if it is wrong.
    return encoding.replace("ascii", "utf-8")


def read_text(path: FilePath, max_bytes: int = MAX_TEXT_BYTES) -> str:
    with open_text_file(path, detect_encoding(path)) as text_file:
        if len(content := text_file.read(max_bytes + 1)) > max_bytes:
            raise make_read_error(path, f"it is larger than {max_bytes >> 20} MB")
        return content


def read_blocks(path: FilePath, encoding: str) -> Iterator[str]:
    """Yield blocks of complete lines from `path`, so that no Python code runs per line."""
    line_number = 1
    with open_text_file(path, encoding) as text_file:
        while block := text_file.read(_BLOCK_CHARACTERS):
            line_number = line_number + block.count("\n")
            line_remainder = text_file.readline(MAX_LINE_CHARACTERS)
            if len(line_remainder) == MAX_LINE_CHARACTERS:
                raise make_read_error(
                    path, f"line {line_number} has over {MAX_LINE_CHARACTERS:,} characters"
                )
            line_number += 1
            # Concatenated files have one byte-order mark each.
            yield (block + line_remainder).replace("\ufeff", "")


def read_lines(path: FilePath, encoding: str) -> Iterator[str]:
    return chain.from_iterable(map(io.StringIO, read_blocks(path, encoding)))
