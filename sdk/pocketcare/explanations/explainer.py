"""Select a feature attribution method and build the results of `Model.explain`."""

from __future__ import annotations

from bisect import bisect_left
from collections.abc import Sequence
from functools import cached_property, partial
from math import isnan
from typing import TYPE_CHECKING, Any, NamedTuple

from ..bundle.arrays import ArrayMapping, get_tensor
from ..core.nets import NetModel
from ..core.tree_shap import TreeShap
from ..core.trees import TreeEnsembleModel
from ..errors import Problem, check_choice
from ..i18n.phrases import Phrases
from ..inference.heads import Prediction
from ..inference.scorer import Scorer
from ..inputs.fields import Field
from ..inputs.problems import make_problem
from .results import Explanation

if TYPE_CHECKING:
    import numpy as np

    from ..bundle.manifest import ShapleyBudget
    from .gradient_shap import GradientShap
    from .kernel_shap import KernelShap
    from .lime import Lime
    from .tree_lime import TreeLime

METHODS = ("shapley", "lime")
# Below this fraction of the total absolute contribution, a field is described as neutral.
_MIN_CONTRIBUTION_FRACTION = 0.01
_EPSILON = 1e-9
# `Lime` scores thousands of rows on first use, which is too slow for a larger forest.
_MAX_SAMPLED_LIME_LEAVES = 20_000
# Tree LIME allocates 2 KiB per split code, and each category subset is a code. This allows 64 MiB.
_MAX_TREE_LIME_CODES = 32_768


class Attribution(NamedTuple):
    """One row's attribution, with one of `values` per field."""

    baseline: float
    score: float
    values: list[float]


def get_additive_trees(scorer: Scorer) -> tuple[TreeEnsembleModel, list[float]] | None:
    """Return the trees and score weights of `scorer`, or None if it is not additive.

    It is additive if the weighted tree scores sum to the risk or its log-odds.
    """
    trees = scorer.device_model
    weights = scorer.head.risk_weights
    return (trees, weights) if isinstance(trees, TreeEnsembleModel) and weights else None


def get_differentiable_net(scorer: Scorer) -> NetModel | None:
    net = scorer.device_model
    return net if isinstance(net, NetModel) and not scorer.is_calibrated else None


def create_shapley_estimator(
    scorer: Scorer, background_rows: np.ndarray, budget: ShapleyBudget
) -> KernelShap | GradientShap:
    """Create a sampling estimator of the Shapley values of `scorer` against `background_rows`.

    Use `GradientShap` if the model is differentiable and `budget` has "slope_coalitions", and
    otherwise `KernelShap`.
    """
    from .gradient_shap import GradientShap
    from .kernel_shap import KernelShap

    if "slope_coalitions" in budget and (net := get_differentiable_net(scorer)):
        return GradientShap(net, scorer.head, background_rows, budget["slope_coalitions"])
    return KernelShap(scorer, background_rows, budget["coalitions"])


class Explainer:
    """Compute feature attributions, initializing each method lazily."""

    def __init__(
        self,
        scorer: Scorer,
        summaries: ArrayMapping,
        budget: ShapleyBudget,
        has_reference: bool = True,
    ) -> None:
        """Initialize the explainer. If `has_reference` is false, no field has a contribution.

        `summaries` has the arrays of `TrainingSummaries`.
        """
        self._scorer = scorer
        self._summaries = summaries
        self._budget = budget
        self._trees = get_additive_trees(scorer)
        self.field_names = [field.name for field in scorer.fields] if has_reference else []
        edges = get_tensor(summaries, "quartiles").values.tolist()
        self._quartiles = [edges[start : start + 3] for start in range(0, len(edges), 3)]

    def __reduce__(self) -> tuple[Any, ...]:
        return Explainer, (self._scorer, self._summaries, self._budget, bool(self.field_names))

    @cached_property
    def _tree_shap(self) -> TreeShap:
        assert self._trees
        sources, covers = (
            get_tensor(self._scorer.arrays, f"trees.{name}").values for name in ("source", "cover")
        )
        trees, weights = self._trees
        return TreeShap(trees, sources, covers, weights, self._scorer.encoder.field_indexes)

    @cached_property
    def _estimator(self) -> KernelShap | GradientShap:
        return create_shapley_estimator(self._scorer, self._summaries["background"], self._budget)

    @cached_property
    def _lime(self) -> Lime | TreeLime:
        from .lime import Discretizer, Lime
        from .tree_lime import TreeLime

        scorer = self._scorer
        field_indexes = scorer.encoder.field_indexes
        marginals = self._summaries["marginals"]
        discretizer = Discretizer(marginals, self._summaries["quartiles"], field_indexes)
        is_forest = scorer.head.link == "identity"
        if (
            self._trees
            and is_forest
            and self._trees[0].forest.leaf_count > _MAX_SAMPLED_LIME_LEAVES
            and self._trees[0].forest.code_count <= _MAX_TREE_LIME_CODES
        ):
            return TreeLime(*self._trees, field_indexes, marginals, discretizer)
        return Lime(
            lambda x: scorer.head.convert_scores_to_risk(scorer.device_model.score_batch(x)),
            field_indexes,
            marginals,
            discretizer,
        )

    def get_scale(self, method: str) -> str:
        check_choice("method", method, METHODS)
        is_log_odds = method == "shapley" and self._trees and self._scorer.head.link == "logistic"
        return "log-odds" if is_log_odds else "probability"

    def attribute_row(self, encoded_row: Sequence[float], method: str, risk: float) -> Attribution:
        if not self.field_names:
            return Attribution(risk, risk, [])
        if method == "lime":
            intercept, weights = self._lime(encoded_row)
            return Attribution(intercept, risk, weights.tolist())
        if self._trees:
            values = self._tree_shap.explain_row(encoded_row)
            baseline = self._tree_shap.baseline
            return Attribution(baseline, baseline + sum(values), values)
        return Attribution(self._estimator.baseline, risk, self._estimator(encoded_row, risk))

    def attribute_batch(
        self, x: np.ndarray, method: str, risks: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Return the baselines [rows], scores [rows] and values [rows, fields] of the rows of `x`."""
        import numpy as np

        if method == "shapley" and self._trees and self.field_names:
            values = self._tree_shap.explain_batch(x)
            baselines = np.full(len(x), self._tree_shap.baseline)
            return baselines, baselines + values.sum(1), values
        baselines = np.empty(len(x))
        values = np.empty((len(x), len(self.field_names)))
        for index, (row, risk) in enumerate(zip(x, risks.tolist(), strict=True)):
            baselines[index], _, values[index] = self.attribute_row(row.tolist(), method, risk)
        return baselines, risks, values

    def explain_row(
        self,
        encoded_row: list[float],
        unimputed_row: list[float],
        method: str,
        phrases: Phrases,
        prediction: Prediction,
    ) -> Explanation:
        check_choice("method", method, METHODS)
        attribution = self.attribute_row(encoded_row, method, prediction.risk)
        return self.build_explanation(
            attribution, method, unimputed_row, phrases, prediction.warnings, prediction.dangers
        )

    def build_explanation(
        self,
        attribution: Attribution,
        method: str,
        unimputed_row: list[float],
        phrases: Phrases,
        warnings: tuple[Problem, ...],
        danger_signs: tuple[str, ...],
    ) -> Explanation:
        """Build the `Explanation` of `unimputed_row`, which has NaN for each missing value."""
        if not self.field_names:
            warnings += (phrases.problem(make_problem("no_reference", None)),)
        return Explanation(
            method,
            self.get_scale(method),
            attribution.baseline,
            attribution.score,
            dict(zip(self.field_names, attribution.values, strict=True)),
            self._format_conditions(unimputed_row, phrases)
            if method == "lime" and self.field_names
            else {},
            warnings,
            danger_signs,
            partial(_format_sentences, self._scorer.fields, unimputed_row, phrases),
        )

    def _format_conditions(self, unimputed_row: list[float], phrases: Phrases) -> dict[str, str]:
        encoder = self._scorer.encoder
        conditions: dict[str, str] = {}
        for field, field_index, value, quartile_edges in zip(
            encoder.inputs, encoder.field_indexes, unimputed_row, self._quartiles, strict=True
        ):
            name = self.field_names[field_index]
            text = _format_condition(field, value, quartile_edges, phrases)
            conditions[name] = (
                phrases.listing([conditions[name], text]) if name in conditions else text
            )
        return conditions


def _format_sentences(
    fields: tuple[Field, ...],
    unimputed_row: list[float],
    phrases: Phrases,
    contributions: dict[str, float],
) -> dict[str, str]:
    value_iterator = iter(unimputed_row)
    answer_texts = {
        field.name: phrases.answer(field, [next(value_iterator) for _ in field.inputs])
        for field in fields
    }
    magnitudes = {name: abs(contribution) for name, contribution in contributions.items()}
    min_magnitude = _MIN_CONTRIBUTION_FRACTION * sum(magnitudes.values()) + _EPSILON
    return {
        name: phrases.say(
            "neutral"
            if magnitudes[name] < min_magnitude
            else "raises"
            if contributions[name] > 0
            else "lowers",
            answer=answer_texts[name],
        )
        for name in sorted(magnitudes, key=lambda name: -max(magnitudes[name], _EPSILON))
    }


def _format_condition(
    field: Field, value: float, quartile_edges: list[float], phrases: Phrases
) -> str:
    label = phrases.label(field)
    if isnan(value):
        return phrases.say("blank", field=label)
    if field.values:
        return f"{label} = {phrases.value(field, value)}"
    quartile = bisect_left(quartile_edges, value)
    if quartile == len(quartile_edges):
        return f"{label} > {phrases.value(field, quartile_edges[-1])}"
    lower_bound_text = f"{phrases.number(quartile_edges[quartile - 1])} < " if quartile else ""
    return f"{lower_bound_text}{label} <= {phrases.value(field, quartile_edges[quartile])}"
