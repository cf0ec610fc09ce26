"""Measure the validity, completeness and robustness of advice on held-out Framingham rows."""

import itertools
from typing import Any

import numpy as np
from sklearn.model_selection import train_test_split

import pocketcare
from examples.cohorts import load_framingham_cohort

from .harness import load_example_spec
from .quality import build_model, run_in_parallel
from .tables import format_with_minimum, print_table, print_target

Row = dict[str, Any]
TEACHERS = ("sep", "xgboost")
METHODOLOGY = """### Advice that holds

The example's Framingham spec, with its default settings, learns from three quarters of the rows and
advises the rest. In the first table the judge is the bundle itself, against a grid of every
permitted change. The second has the build's own figures: an option that reaches the margin is
judged by the teacher, and by refits that did not choose the margin. A move is limited to one
standard deviation, so many people cannot reach the threshold, and fewer the margin. They get a
first step instead, which the second table does not judge."""


def _list_permitted_values(field: Any, current_value: float) -> list[float | None]:
    """List the values that the manual permits for actionable `field`. None means unchanged."""
    safe_min, safe_max = field.safe
    feasible_values = [
        value
        for value in np.arange(safe_min, current_value, field.step).tolist()
        if current_value - value <= field.max_move + 1e-9
    ]
    if current_value - safe_max > field.max_move + 1e-9:
        return [None, *feasible_values[:1]]
    return [None, *(value for value in feasible_values if value <= safe_max)]


def _list_permitted_changes(model: pocketcare.Model, row: Row) -> list[Row]:
    grids = {
        f.name: _list_permitted_values(f, row[f.name])
        for f in model.fields
        if f.change and row[f.name] > 0
    }
    candidates = (
        {name: value for name, value in zip(grids, values, strict=True) if value is not None}
        for values in itertools.product(*grids.values())
    )
    return [
        changes
        for changes in candidates
        if (row | changes)["systolic"] - (row | changes)["diastolic"] >= 20
        or not changes.keys() & {"systolic", "diastolic"}
    ]


def _measure_completeness(model: pocketcare.Model, people: list[Row]) -> dict[str, object]:
    solvable_count = solved_count = advised_count = option_count = valid_count = 0
    for row in people:
        permitted_changes = _list_permitted_changes(model, row)
        is_solvable = not model.predict_many(
            [row | changes for changes in permitted_changes]
        ).high.all()
        advice = model.advise(row)
        solvable_count += is_solvable
        solved_count += is_solvable and advice.status == "found"
        advised_count += bool(advice.options)
        for option in advice.options:
            new_prediction = model.predict(row | option.changes)
            is_improved = (
                not new_prediction.high
                if advice.status == "found"
                else new_prediction.risk < advice.risk
            )
            option_count += 1
            valid_count += (
                option.changes in permitted_changes
                and new_prediction.risk == option.risk
                and is_improved
            )
    return {
        "people at high risk": len(people),
        "given an option (95%)": format_with_minimum(100 * advised_count / len(people), 95, "%"),
        "options that are valid and within each limit": f"{valid_count} of {option_count}",
        "can cross the threshold, by an exhaustive grid": solvable_count,
        "of those, we find how (95%)": format_with_minimum(
            100 * solved_count / solvable_count, 95, "%"
        ),
    }


def _summarize_robustness(rates: dict[str, Any]) -> dict[str, object]:
    return {
        "margin": str(rates["margin"]),
        "reach it": f"{rates['robust_options']} of {rates['high_risk_people']}",
        "holds on the teacher (95%)": format_with_minimum(100 * rates["holds_on_teacher"], 95, "%"),
        "holds after refitting (90%)": format_with_minimum(
            100 * rates["holds_after_refit"], 90, "%"
        ),
    }


def _evaluate_teacher(teacher: str) -> tuple[dict[str, object], dict[str, Any]]:
    train, test = train_test_split(load_framingham_cohort(), test_size=0.25, random_state=0)
    model, metrics = build_model(
        load_example_spec("framingham") | {"teacher": teacher}, train, test=test
    )
    levels = model.predict_many(test, errors="collect").level
    row = {"teacher": teacher, "referred by a danger sign": np.count_nonzero(levels == "danger")}
    return row | _measure_completeness(model, test[levels == "high"].to_dict("records")), metrics[
        "advice"
    ]


def main() -> None:
    completeness, rates = zip(*run_in_parallel(_evaluate_teacher, zip(TEACHERS)), strict=True)
    print(METHODOLOGY)
    print_table("Framingham: advice at the default settings", completeness)
    rows = [
        {"teacher": name} | _summarize_robustness(teacher_rates)
        for name, teacher_rates in zip(TEACHERS, rates, strict=True)
    ]
    print_table("Framingham: robust advice", rows)
    for key, evaluator, target_percent in (
        ("holds_on_teacher", "the teacher", 95),
        ("holds_after_refit", "refits", 90),
    ):
        min_percent = 100 * min(teacher_rates[key] for teacher_rates in rates)
        operation = f"Robust advice holds on {evaluator}"
        print_target(
            operation,
            f"{target_percent}%",
            f"{min_percent:.3g}% at worst",
            min_percent >= target_percent,
        )


if __name__ == "__main__":
    main()
