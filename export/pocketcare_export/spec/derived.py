"""Validate the features that have a `formula`, and order them by their dependencies."""

from collections.abc import Iterable, Mapping
from graphlib import CycleError, TopologicalSorter

from pocketcare.bundle import MAX_FORMULA_BINDINGS
from pocketcare.errors import format_suggestion
from pocketcare.inputs import normalize_text

from ..errors import SpecError
from .expressions import list_expression_names, list_result_labels
from .feature import Feature

_ADVICE_KEYS = {"change", "safe", "step", "max_move", "cost"}
_PARSING_KEYS = {"missing", "pair", "part", "blank"}


class FormulaGraph:
    """The dependencies between `features`. An unknown name or a cycle raises SpecError.

    `inputs` maps each derived feature, in evaluation order, to the features that its formula reads.
    """

    def __init__(self, features: Mapping[str, Feature]) -> None:
        self._features = features
        inputs = {
            name: self._resolve_inputs(name, feature.formula)
            for name, feature in features.items()
            if feature.formula is not None
        }
        try:
            order = list(TopologicalSorter(inputs).static_order())
        except CycleError as error:
            cycle = error.args[1][::-1]
            raise SpecError(
                f"features.{cycle[0]}.formula depends on itself, in the cycle {' -> '.join(cycle)}"
            ) from None
        self.inputs = {name: inputs[name] for name in order if name in inputs}

    def _resolve_inputs(self, feature_name: str, formula: str) -> list[str]:
        key = f"features.{feature_name}.formula"
        names = {normalize_text(name): name for name in self._features}
        input_names = []
        for name in list_expression_names(formula, key):
            if normalize_text(name) not in names:
                hint = format_suggestion(name, self._features)
                raise SpecError(f"{key} cannot be used: there is no feature {name[:60]!r}: {hint}")
            input_names.append(names[normalize_text(name)])
            if self._features[input_names[-1]].columns:
                raise SpecError(f"{key} cannot read the place {name}: declare two numbers instead")
        if not input_names:
            raise SpecError(f"{key} names no feature, so it is the same for everyone")
        return list(dict.fromkeys(input_names))

    def find_dependencies(self, feature_names: Iterable[str]) -> set[str]:
        """Return the features that the formulas of `feature_names` read, directly or indirectly."""
        root_names = set(feature_names)
        dependencies: set[str] = set()
        for name in reversed(self.inputs):
            if name in root_names or name in dependencies:
                dependencies.update(self.inputs[name])
        return dependencies

    def list_sources(self, feature_names: Iterable[str]) -> list[str]:
        """Return the asked features that the formulas of `feature_names` depend on."""
        dependencies = self.find_dependencies(feature_names)
        return [name for name in self._features if name in dependencies - self.inputs.keys()]

    @property
    def predictor_sources(self) -> list[str]:
        """Return the asked features that the derived predictors depend on."""
        return self.list_sources(name for name in self.inputs if self._features[name].predictor)


def resolve_derived_features(features: Mapping[str, Feature]) -> dict[str, Feature]:
    """Validate the formulas' keys, and return `features` with derived categories' default values."""
    graph = FormulaGraph(features)
    if len(graph.inputs) > MAX_FORMULA_BINDINGS:
        raise SpecError(f"at most {MAX_FORMULA_BINDINGS} features may have a formula")
    resolved_features = dict(features)
    predictor_sources = graph.predictor_sources
    for name, feature in features.items():
        advice_keys = sorted(feature.model_fields_set & _ADVICE_KEYS)
        if feature.formula is not None:
            _validate_derived_keys(name, feature, graph.list_sources([name]))
            if not (feature.is_numeric or feature.values):
                labels = list_result_labels(feature.formula)
                resolved_features[name] = feature.model_copy(update={"values": labels})
        elif advice_keys and not (feature.predictor or name in predictor_sources):
            raise SpecError(
                f"features.{name}.{advice_keys[0]} does not apply with predictor = false, unless "
                "the formula of a predictor reads the feature"
            )
    return resolved_features


def _validate_derived_keys(name: str, feature: Feature, source_names: list[str]) -> None:
    if feature.type in ("date", "place"):
        raise SpecError(f"features.{name}.formula does not apply to the type {feature.type}")
    for key in sorted(feature.model_fields_set & (_ADVICE_KEYS | _PARSING_KEYS)):
        raise SpecError(
            f"features.{name}.{key} does not apply with a formula, since {name} is never asked. "
            f"Put it on {' or '.join(source_names)}, and {name} follows"
        )
