"""Log the summary that ends a build."""

from pathlib import Path

from pocketcare.bundle import StoredVerdict

from ...bundling.report_files import get_report_paths
from ...evaluation.verdict import format_verdict
from ...utils.progress import log_message


def log_build_summary(
    output_path: Path, byte_count: int, has_report: bool, verdict: StoredVerdict
) -> None:
    """Log `output_path`, its size `byte_count`, the report's path if any, and `verdict`."""
    report_suffix = f" and {get_report_paths(output_path)[0]}" if has_report else ""
    log_message(f"Wrote {output_path} ({byte_count / 1000:.0f} KB){report_suffix}.")
    log_message(format_verdict(verdict))
