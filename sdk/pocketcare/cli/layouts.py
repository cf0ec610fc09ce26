"""Output layouts for each result type: human-readable lines and CSV cells."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from ..errors import InputError
from ..inference.heads import Prediction
from ..model import Model
from ..utils.serialization import sanitize_text, to_json_value
from .output import Layout

if TYPE_CHECKING:
    from ..counterfactuals.results import Advice, Treatments
    from ..explanations.results import Explanation
    from ..inference.heads import Survival
    from ..plans.results import Plans


def build_prediction_layout(model: Model) -> Layout:
    widths = {label: max(len(label), 6) for label in model.classes}

    def format_lines(prediction: Prediction) -> list[str]:
        probabilities = "  ".join(
            f"{probability:>{widths[label]}.1%}"
            for label, probability in prediction.probabilities.items()
        )
        first_line = (
            f"{prediction.risk:>6.1%}  {prediction.level:<6}  "
            f"{probabilities}{_format_median_survival(prediction.survival)}"
        )
        return [
            first_line,
            *_format_danger_lines(prediction.dangers),
            *([": ".join(prediction.band)] if prediction.band else []),
            *(
                f"{name} = {'blank' if value is None else value}"
                for name, value in prediction.derived.items()
            ),
        ]

    labels = "  ".join(f"{label:>{width}}" for label, width in widths.items())
    median_columns = ["median time"] if model.times else []
    header = sanitize_text("  ".join([f"{'risk':>6}", "level ", labels, *median_columns]))
    columns = ["risk", "high", *(f"probability of {label}" for label in widths), *median_columns]
    columns += [
        "level",
        "danger signs",
        "band",
        "next step",
        *(["time unit"] if model.times else []),
        *(f"derived {field.name}" for field in model.derived_fields),
    ]

    def format_cells(prediction: Prediction) -> list[list[object]]:
        median = [prediction.survival.median] if prediction.survival else []
        unit = [prediction.survival.unit] if prediction.survival else []
        triage_cells = [
            prediction.level,
            " ".join(prediction.dangers),
            *(prediction.band or ("", "")),
            *unit,
        ]
        return [
            [
                prediction.risk,
                prediction.high,
                *prediction.probabilities.values(),
                *median,
                *triage_cells,
                *(prediction.derived[field.name] for field in model.derived_fields),
            ]
        ]

    def get_error_cells(error: InputError) -> dict[str, object]:
        return {"high": True, "level": "danger" if error.dangers else "refused"}

    def to_record(prediction: Prediction) -> dict[str, Any]:
        derived = {"derived": prediction.derived} if model.derived_fields else {}
        return to_json_value(prediction) | derived

    return Layout(header, format_lines, columns, format_cells, get_error_cells, to_record)


def add_interval_columns(layout: Layout) -> Layout:
    def format_lines(prediction: Prediction) -> list[str]:
        bounds = (
            "{:.1%} to {:.1%}".format(*prediction.interval) if prediction.interval else "not known"
        )
        return [*layout.format_lines(prediction), f"90% interval of the risk: {bounds}"]

    def format_cells(prediction: Prediction) -> list[list[object]]:
        return [
            [*row, *(prediction.interval or ("", ""))] for row in layout.format_cells(prediction)
        ]

    return layout._replace(
        format_lines=format_lines,
        columns=[*layout.columns, "risk from", "risk to"],
        format_cells=format_cells,
        to_record=lambda result: layout.to_record(result) | {"interval": result.interval},
    )


def _format_danger_lines(danger_signs: Sequence[str]) -> list[str]:
    return [f"DANGER: {text}" for text in danger_signs]


def _format_median_survival(survival_curve: Survival | None) -> str:
    if survival_curve is None:
        return ""
    time = (
        f"beyond {survival_curve.times[-1]:g}"
        if survival_curve.median is None
        else f"{survival_curve.median:.4g}"
    )
    return f"  {time} {survival_curve.unit}".rstrip()


def _format_explanation_lines(explanation: Explanation) -> list[str]:
    texts_by_field = explanation.sentences | explanation.conditions
    return [
        f"{explanation.score:7.3f}  {explanation.scale}, from a baseline of {explanation.baseline:.3f}",
        *_format_danger_lines(explanation.dangers),
        *(
            f"{explanation.contributions[name]:+7.3f}  {text}"
            for name, text in texts_by_field.items()
        ),
    ]


def build_explanation_layout(model: Model) -> Layout:
    columns = [
        "scale",
        "baseline",
        "score",
        *(field.name for field in model.predictors),
        "danger signs",
    ]
    return Layout(
        f"{'score':>7}  reasons",
        _format_explanation_lines,
        columns,
        lambda explanation: [
            [
                explanation.scale,
                explanation.baseline,
                explanation.score,
                *explanation.contributions.values(),
                " ".join(explanation.dangers),
            ]
        ],
        get_error_cells=lambda error: {},
    )


def _format_advice_lines(advice: Advice) -> list[str]:
    status = {
        "refer": "refer",
        "unsure": "unsure: the model does not know this person well enough to advise",
        "not_needed": "not needed",
        "found": "found",
        "partial": "partial: lower, but still high",
        "none": "none: no permitted change helps" if advice.proved else "none found",
    }[advice.status]
    robustness_suffix = " (not robust)" if advice.status == "found" else ""
    options = [
        option.text + ("" if option.robust else robustness_suffix) for option in advice.options
    ]
    return [
        f"{advice.risk:>6.1%}  {status}",
        *_format_danger_lines(advice.dangers),
        *_format_bullets(options),
    ]


def _format_bullets(item_texts: list[str]) -> list[str]:
    return [
        line for text in item_texts for line in ("- " + text.replace("\n", "\n  ")).splitlines()
    ]


def _build_option_rows(
    result: Advice | Treatments, option_cells: list[list[object]]
) -> list[list[object]]:
    """Return a CSV row of `result` for each three-cell entry of `option_cells`.

    If `option_cells` is empty, return one row with those cells blank.
    """
    return [
        [result.risk, result.status, *cells, " ".join(result.dangers)]
        for cells in option_cells or [["", "", ""]]
    ]


def _format_advice_cells(advice: Advice) -> list[list[object]]:
    options: list[list[object]] = [
        [option.risk, option.robust, f"{option.text} {advice.caveat}"] for option in advice.options
    ]
    return _build_option_rows(advice, options)


ADVICE_LAYOUT = Layout(
    f"{'risk':>6}  advice",
    _format_advice_lines,
    ["risk", "status", "risk after", "robust", "option", "danger signs"],
    _format_advice_cells,
    get_error_cells=lambda error: {"status": "refer" if error.dangers else "refused"},
)


def _format_treatment_lines(treatments: Treatments) -> list[str]:
    status = "none applies" if treatments.status == "none" else treatments.status
    options = _format_bullets([option.text for option in treatments.options])
    return [
        f"{treatments.risk:>6.1%}  {status}",
        *_format_danger_lines(treatments.dangers),
        *options,
    ]


def _format_treatment_cells(treatments: Treatments) -> list[list[object]]:
    options: list[list[object]] = [
        [" + ".join(option.names), option.risk, f"{option.text}\n{treatments.caveat}"]
        for option in treatments.options
    ]
    return _build_option_rows(treatments, options)


TREATMENTS_LAYOUT = Layout(
    f"{'risk':>6}  treatments",
    _format_treatment_lines,
    ["risk", "status", "treatments", "risk after", "option", "danger signs"],
    _format_treatment_cells,
    ADVICE_LAYOUT.get_error_cells,
)


def _format_plan_lines(plans: Plans) -> list[str]:
    status = {"not_needed": "not needed", "none": "none found"}.get(plans.status, plans.status)
    return [
        f"{plans.risk:>6.1%}  {status}",
        *_format_bullets([plan.text for plan in plans.options]),
    ]


def _format_plan_cells(plans: Plans) -> list[list[object]]:
    options = [[plan.risk, plan.robust, f"{plan.text} {plans.caveat}"] for plan in plans.options]
    return [[plans.risk, plans.status, plans.until, *cells] for cells in options or [["", "", ""]]]


PLANS_LAYOUT = Layout(
    f"{'risk':>6}  plans, against doing nothing",
    _format_plan_lines,
    ["risk", "status", "until", "risk after", "robust", "option"],
    _format_plan_cells,
    ADVICE_LAYOUT.get_error_cells,
)
