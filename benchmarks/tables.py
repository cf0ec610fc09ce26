"""Format benchmark results as Markdown and flag missed targets."""

import json
from collections.abc import Sequence


def format_duration(seconds: float) -> str:
    for unit, unit_seconds in (("s", 1), ("ms", 1e-3)):
        if seconds >= unit_seconds:
            return f"{float(f'{seconds / unit_seconds:.3g}'):g} {unit}"
    return f"{float(f'{seconds * 1e6:.3g}'):g} us"


def format_with_minimum(value: float, target: float, unit: str = "x") -> str:
    """Format `value`, flagged as missed unless it is at least `target`."""
    return f"{float(f'{value:.3g}'):g}{unit}" + ("" if value >= target else " **missed**")


def format_with_maximum(value: float, target: float, unit: str = "x") -> str:
    """Format `value`, flagged as missed unless it is at most `target`."""
    return f"{float(f'{value:.3g}'):g}{unit}" + ("" if value <= target else " **missed**")


def format_markdown_table(rows: Sequence[dict[str, object]]) -> str:
    if not rows:
        return ""
    cells = [[f"{v:.3f}" if isinstance(v, float) else str(v) for v in row.values()] for row in rows]
    lines = [list(rows[0]), ["---"] * len(rows[0]), *cells]
    return "\n".join(f"| {' | '.join(line)} |" for line in lines)


def print_table(title: str, rows: Sequence[dict[str, object]]) -> None:
    print(f"\n### {title}\n\n{format_markdown_table(rows)}", flush=True)


def print_target(operation: str, target: str, measurement: str, is_met: bool) -> None:
    """Print one row of the page's target summary table as an HTML comment."""
    print(
        f"\n<!-- target {json.dumps([operation, target, measurement, bool(is_met)])} -->",
        flush=True,
    )
