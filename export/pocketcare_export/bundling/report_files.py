"""Locate, write and remove the report files next to a bundle."""

from pathlib import Path

from pocketcare.utils import write_atomically


def get_report_paths(bundle_path: Path) -> tuple[Path, Path]:
    return bundle_path.with_suffix(".html"), bundle_path.with_suffix(".report.json")


def remove_report(bundle_path: Path) -> None:
    for path in get_report_paths(bundle_path):
        path.unlink(missing_ok=True)


def write_report(report_contents: tuple[str, str], bundle_path: Path) -> None:
    for path, text in zip(get_report_paths(bundle_path), report_contents, strict=True):
        with write_atomically(path) as temp_path:
            temp_path.write_text(text, encoding="utf-8")
