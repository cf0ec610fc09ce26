"""Benchmark a build from a million simulated rows, with the default teacher and report."""

import tomlkit

import pocketcare
from examples.simulated_arrests import simulate_arrests

from .harness import BENCH_DIRECTORY, load_example_spec, measure_command
from .tables import format_with_maximum, print_table

ROW_COUNT = 1_000_000
TABLE_PATH, SPEC_PATH, BUNDLE_PATH = (
    BENCH_DIRECTORY / f"scale.{suffix}" for suffix in ("csv", "toml", "pcare")
)


def main(row_count: int = ROW_COUNT) -> None:
    BENCH_DIRECTORY.mkdir(parents=True, exist_ok=True)
    simulate_arrests(row_count).to_csv(TABLE_PATH, index=False)
    spec = load_example_spec("cardiac_arrest")
    # Disable advice: its preparation takes minutes at any row count and would mask the per-row cost.
    del spec["teacher"], spec["advice"]
    for feature in spec["features"].values():
        for key in ("change", "safe"):
            feature.pop(key, None)
    SPEC_PATH.write_text(tomlkit.dumps(spec), encoding="utf-8")
    seconds, peak_bytes = measure_command(
        "pocketcare_export.cli", "build", SPEC_PATH, "--data", TABLE_PATH, "-o", BUNDLE_PATH
    )
    TABLE_PATH.unlink()
    row = {
        "build (15 min)": format_with_maximum(seconds / 60, 15, " min"),
        "peak memory (8 GB)": format_with_maximum(peak_bytes / 1e9, 8, " GB"),
        "AUC": pocketcare.load(BUNDLE_PATH).metrics["auc"],
        "bundle": f"{BUNDLE_PATH.stat().st_size / 1000:.0f} KB",
    }
    print_table(
        f"The default teacher, on every core and with no advice, from {row_count:,} simulated "
        "rows of 13 features",
        [row],
    )


if __name__ == "__main__":
    main()
