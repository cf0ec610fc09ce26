"""Run `init` and `build` on simulated cohorts and compare with the ground truth."""

import tempfile
from collections import Counter

from support.cohort_simulator import Result, draw_scenario, run_scenario

from .quality import run_in_parallel
from .tables import print_table

COHORT_COUNT = 500
# The default teacher is several times slower than `logistic`; the rest of the pipeline is identical.
DEFAULT_TEACHER_INTERVAL = 5
METHODOLOGY = f"""### Simulated cohorts

Each cohort has a known risk. It varies the outcome's name and coding, missing-value sentinels, blanks, a
rare sign, repeated people, a follow-up time, the row order and the file format. Independently, it varies
competing events, delayed entry, weights, clusters, dates in three calendars, notations such as "120/80"
and "<1.2", mixed units, SPSS, Stata, DHIS2 and REDCap files, and a torch or ONNX teacher. A clean one has
a plain or declared outcome and design, and no defect. The draft is built as it is, but for `refits = 0`
and the teacher: one cohort in {DEFAULT_TEACHER_INTERVAL} keeps `auto`, and the rest take a linear model.

A cohort is wrong if its mean risk, its risks or its reported AUC are over four standard errors from the
truth on 4,000 new people; if a rare sign or a blank is wrongly low; or if it stops and names no defect
that it has."""


def run_seed(seed: int) -> Result:
    teacher = "logistic" if seed % DEFAULT_TEACHER_INTERVAL else "auto"
    with tempfile.TemporaryDirectory() as directory:
        return run_scenario(draw_scenario(seed), directory, teacher)


def main() -> None:
    results = run_in_parallel(run_seed, [(seed,) for seed in range(COHORT_COUNT)])
    counts = {"clean": Counter[str](), "with defects": Counter[str]()}
    for seed, result in enumerate(results):
        counts["clean" if draw_scenario(seed).is_clean else "with defects"][result.status] += 1
    print(METHODOLOGY)
    rows = [
        {"cohorts": name, "count": count.total()}
        | {status: count[status] for status in ("right", "stopped", "wrong")}
        for name, count in counts.items()
    ]
    print_table("The targets are none wrong, and under 5% of the clean ones stopped", rows)
    for seed, result in enumerate(results):
        if result.status == "wrong":
            print(f"- Seed {seed} is wrong: {result.detail}")


if __name__ == "__main__":
    main()
