"""Summarize per-workload ratios as one row of the target summary table."""

from collections.abc import Sequence

from .tables import print_target


def format_ratio_range(ratios: Sequence[float]) -> str:
    low, high = (f"{float(f'{ratio:.3g}'):g}x" for ratio in (min(ratios), max(ratios)))
    return low if low == high else f"{low} to {high}"


def print_speedup_target(
    operation: str, baseline_name: str, target_speedup: float, speedups: Sequence[float]
) -> None:
    print_target(
        operation,
        f"{target_speedup:g}x {baseline_name}",
        format_ratio_range(speedups),
        min(speedups) >= target_speedup,
    )
