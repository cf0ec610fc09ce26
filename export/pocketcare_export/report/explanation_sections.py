"""Build the report sections on Shapley values, SpaCE counterfactual analysis and LIME."""

import numpy as np

from pocketcare import Field
from pocketcare.counterfactuals import (
    ANALYSIS_NOTE,
    Analysis,
    analyze_counterfactuals,
    list_default_fixed_fields,
)

from ..privacy import MIN_GROUP_SIZE, assign_anonymous_bins, count_people
from ..utils.visits import sample_visit_indexes
from .content import Bars, Chart, Lines, Section, select_top_values
from .context import BuildContext

_DEPENDENCE_PLOT_COUNT = 6
_COUNTERFACTUAL_COUNT = 5


def build_shapley_section(context: BuildContext) -> Section:
    rows, shapley_values, scale = context.shapley_summary
    fields = context.scorer.fields
    importances = abs(shapley_values).mean(0)
    summary = context.replace_names_with_labels(
        {
            field.name: float(importance)
            for field, importance in zip(fields, importances, strict=True)
        }
    )
    charts: list[Chart] = [Bars("SHAP summary", f"mean size ({scale})", select_top_values(summary))]
    ranked_indexes = [index for index in (-importances).argsort() if not fields[index].axes]
    actionable_indexes = [
        index for index in ranked_indexes[_DEPENDENCE_PLOT_COUNT:] if fields[index].change
    ]
    # Plans change actions, each of which affects dozens of features, so add no extra plots.
    for index in ranked_indexes[:_DEPENDENCE_PLOT_COUNT] + (
        [] if context.model.takes_events else actionable_indexes
    ):
        feature_values = rows.x[:, context.scorer.encoder.column_indexes[fields[index].name]]
        charts.append(
            _build_dependence_plot(context, fields[index], feature_values, shapley_values[:, index])
        )
    intro = (
        "A contribution above zero puts a person's risk above the average. These describe the "
        "model, not causes, and where a line crosses zero is no clinical limit."
    )
    return Section("What drives the risk", intro, charts)


def _build_dependence_plot(
    context: BuildContext, field: Field, feature_values: np.ndarray, shapley_values: np.ndarray
) -> Chart:
    rows, _, scale = context.shapley_summary
    title = context.get_field_label(field)
    axis_label = f"mean contribution ({scale})"
    if field.values:
        category_masks = {
            label: feature_values == code for code, label in enumerate(field.values)
        } | {"blank": np.isnan(feature_values)}
        means = {
            name: float(shapley_values[category_mask].mean())
            for name, category_mask in category_masks.items()
            if count_people(rows.person[category_mask]) >= MIN_GROUP_SIZE
        }
        return Bars(title, axis_label, dict(list(means.items())[:15]))
    is_present = ~np.isnan(feature_values)
    bin_indexes = assign_anonymous_bins(feature_values[is_present], rows.person[is_present], 12)
    if not len(bin_indexes) or bin_indexes.min() < 0:
        return Bars(title, axis_label, {})
    x, y = (
        np.bincount(bin_indexes, series[is_present]) / np.bincount(bin_indexes)
        for series in (feature_values.clip(*field.seen), shapley_values)
    )
    x_label = f"{title} ({field.unit})" if field.unit else title
    return Lines(
        title, x_label, axis_label, {"": (list(x), list(y))}, {"": ([x[0], x[-1]], [0, 0])}
    )


def build_counterfactual_section(context: BuildContext) -> Section:
    model = context.model
    rows = context.sampled_rows
    immutable_fields = list_default_fixed_fields(context.scorer.fields)
    is_high = context.scorer.is_high_risk(rows.x)

    def analyze_rows(row_indexes: np.ndarray) -> Analysis | None:
        row_indexes = row_indexes[is_high[row_indexes]]
        row_indexes = row_indexes[
            sample_visit_indexes(rows.x[row_indexes], rows.person[row_indexes])
        ]
        result = (
            analyze_counterfactuals(
                context.scorer,
                context.bundle.summaries,
                rows.x[row_indexes],
                _COUNTERFACTUAL_COUNT,
                immutable_fields,
            )
            if len(row_indexes) >= MIN_GROUP_SIZE
            else None
        )
        return result if result and result.people >= MIN_GROUP_SIZE else None

    intro = f"How people at high risk differ from the nearest low-risk prototypes. {ANALYSIS_NOTE}"
    if model.takes_events or (overall_analysis := analyze_rows(np.arange(len(rows)))) is None:
        return Section("Counterfactual analysis", intro, [])
    importance = select_top_values(
        {name: fraction for name, fraction in overall_analysis.importance.items() if fraction}
    )
    coefficients = select_top_values(
        {
            name: coefficient
            for name, coefficient in overall_analysis.coefficient.items()
            if abs(coefficient) > 1e-9
        }
    )
    charts: list[Chart] = [
        Bars(
            "Importance",
            "share of counterfactuals that differ",
            context.replace_names_with_labels(importance),
        ),
        Bars(
            "Coefficients",
            "coefficient",
            context.replace_names_with_labels(coefficients),
            "Above zero, higher values go with the lower risk.",
        ),
    ]
    fields = {field.name: field for field in model.predictors}
    for name in [name for name in importance if name in overall_analysis.value_importance][:2]:
        values = {
            label: fraction
            for label, fraction in overall_analysis.value_importance[name].items()
            if label not in fields[name].rare
        }
        charts.append(
            Bars(
                f"Dependence on {context.get_field_label(fields[name])}",
                "share of counterfactuals that move to it",
                values,
            )
        )
    if context.areas:
        analyses_by_area = {
            area: result
            for area, row_indexes in context.areas.row_indexes.items()
            if (result := analyze_rows(row_indexes))
        }
        for name in [
            name for name in importance if name in fields and name in overall_analysis.coefficient
        ][:2]:
            for statistic in ("importance", "coefficient"):
                values = {
                    area: getattr(result, statistic)[name]
                    for area, result in analyses_by_area.items()
                }
                title = (
                    f"{statistic.capitalize()} of {context.get_field_label(fields[name])}, by area"
                )
                charts.append(
                    context.areas.build_chart(title, values, is_signed=statistic == "coefficient")
                )
        intro += " Areas with under 10 such people are grey or left out."
    return Section("Counterfactual analysis", intro, charts)


def build_lime_charts(context: BuildContext) -> list[Chart]:
    """Return a LIME chart for the highest-risk prototype in `context.bundle`, or [] if none."""
    prototypes = context.bundle.summaries.prototypes
    if not len(prototypes):
        return []
    risks = context.scorer.predict_risk(prototypes)
    row = prototypes[risks.argmax()].tolist()
    attribution = context.explainer.attribute_row(row, "lime", risks.max())
    explanation = context.explainer.build_explanation(
        attribution, "lime", row, context.model.phrases(), (), ()
    )
    weights = {
        explanation.conditions[name]: weight
        for name, weight in select_top_values(explanation.contributions, 10).items()
    }
    return [
        Bars(
            f"LIME, for a made-up person at {explanation.score:.0%} risk", "change in risk", weights
        )
    ]
