"""Verify a bundle and write it atomically, keeping its report consistent with it."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from pocketcare.bundle import Bundle
from pocketcare.utils import write_atomically

from ..evaluation.build_results import BundleFileStats
from ..evaluation.parity_checks import check_backends
from .packing import pack_bundle
from .report_files import remove_report, write_report


@dataclass
class StagingArea:
    """A bundle and its optional (HTML, JSON) report, before they replace the existing files."""

    temporary_path: Path
    report_contents: tuple[str, str] | None = None

    def stage_bundle(self, bundle: Bundle, parity_rows: np.ndarray) -> BundleFileStats:
        """Pack `bundle`, and raise `CheckError` if its backends disagree on `parity_rows`."""
        byte_count = self.temporary_path.write_bytes(pack_bundle(bundle))
        return BundleFileStats(byte_count, check_backends(self.temporary_path, parity_rows))

    def stage_report(self, report_contents: tuple[str, str]) -> None:
        self.report_contents = report_contents


@contextmanager
def write_verified_bundle(output_path: Path) -> Iterator[StagingArea]:
    """Yield a staging area whose contents replace the bundle at `output_path` and its report.

    Entering raises `StorageError` if `output_path` is not writable. The block must call
    `stage_bundle`. If the block raises an exception, the old bundle and report are unchanged.
    """
    with write_atomically(output_path) as temporary_path:
        staging_area = StagingArea(temporary_path)
        yield staging_area
        # Remove the old report before replacing the bundle, and write the new one afterward, so
        # that an interrupted write never leaves a report next to a different bundle.
        remove_report(output_path)
    if staging_area.report_contents is not None:
        write_report(staging_area.report_contents, output_path)
