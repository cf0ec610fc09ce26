"""Validate the spec's clinical rules against their fields, and serialize them."""

from collections.abc import Collection, Sequence

from pocketcare import Field
from pocketcare.bundle import (
    ExpressionTokens,
    LocalizedText,
    StoredCondition,
    StoredTreatment,
    TriageConfig,
)
from pocketcare.inputs import NUMBER, Expression, flatten_fields, list_field_names

from ..data.derived_columns import compile_formulas
from ..data.labels import find_label_indexes
from ..data.questions import create_question_fields
from ..errors import SpecError
from ..spec.clinical import TreatmentOffer
from ..spec.expressions import parse_expression
from ..spec.schema import Spec


def build_clinical_sections(
    spec: Spec,
    fields: tuple[Field, ...],
    source_fields: Sequence[Field] = (),
    selected_features: Collection[str] | None = None,
) -> TriageConfig:
    """Serialize the danger signs, checks, bands, treatments, questions and formulas in `spec`.

    Each of `fields` that is not in `selected_features` becomes a question if a rule or a
    formula reads it. `source_fields` replace the declared questions of the same names.
    """
    profiled_fields = {field.name: field for field in source_fields}
    questions = tuple(profiled_fields.get(f.name, f) for f in create_question_fields(spec))
    inputs = flatten_fields(fields + questions)
    sections: TriageConfig = {}
    if spec.danger:
        sections["danger"] = [
            _compile_condition(sign.when, sign.say, inputs, f"danger.{index}.when")
            for index, sign in enumerate(spec.danger)
        ]
    if spec.checks:
        sections["checks"] = [
            _compile_condition(check.require, check.say, inputs, f"checks.{index}.require")
            for index, check in enumerate(spec.checks)
        ]
    if spec.bands:
        sorted_bands = sorted(spec.bands, key=lambda band: band.start)
        sections["bands"] = [
            {"start": band.start, "label": band.label, "say": band.say} for band in sorted_bands
        ]
    if spec.treatments:
        sections["treatments"] = [
            _compile_treatment(name, offer, inputs) for name, offer in spec.treatments.items()
        ]
    predictors = tuple(
        f for f in fields if selected_features is None or f.name in selected_features
    )
    questions = _select_questions(spec, inputs, flatten_fields(predictors), sections)
    if questions:
        sections["questions"] = [field.to_json() for field in questions]
    if formulas := compile_formulas(spec, flatten_fields(predictors + questions)):
        sections["derived"] = formulas
    return sections


def _compile_condition(
    expression_text: str, message: LocalizedText, input_fields: tuple[Field, ...], spec_key: str
) -> StoredCondition:
    steps = parse_expression(expression_text, input_fields, spec_key)
    if not Expression(steps, input_fields).columns:
        raise SpecError(f"{spec_key} names no feature, so it is the same for everyone")
    return {"steps": steps, "text": " ".join(expression_text.split()), "say": message}


def _compile_treatment(
    treatment_name: str, treatment_spec: TreatmentOffer, input_fields: tuple[Field, ...]
) -> StoredTreatment:
    spec_key = f"treatments.{treatment_name}"
    fields = {field.name: field for field in input_fields}

    def compile_change(field: Field, expression_text: str) -> ExpressionTokens:
        change_key = f"{spec_key}.changes.{field.name}"
        if field.values:
            return [
                float(
                    find_label_indexes([expression_text.strip("'\"")], field.values, change_key)[0]
                )
            ]
        return parse_expression(expression_text, input_fields, change_key, NUMBER)

    return {
        "name": treatment_name,
        "label": treatment_spec.label,
        "source": treatment_spec.source,
        "when": parse_expression(treatment_spec.when, input_fields, f"{spec_key}.when"),
        "text": "for anyone"
        if treatment_spec.when == "True"
        else " ".join(treatment_spec.when.split()),
        "risk_ratio": treatment_spec.risk_ratio or 1.0,
        "changes": {
            feature: compile_change(fields[feature], text)
            for feature, text in treatment_spec.changes.items()
        },
        "acts_on": list(dict.fromkeys([*treatment_spec.acts_on, *treatment_spec.changes])),
        "excludes": treatment_spec.excludes,
    }


def _select_questions(
    spec: Spec,
    input_fields: tuple[Field, ...],
    predictors: tuple[Field, ...],
    sections: TriageConfig,
) -> tuple[Field, ...]:
    """Return the `input_fields` besides `predictors` that the bundle needs, as non-predictors."""
    graph = spec.formula_graph
    predictor_names = {field.name for field in predictors}
    predictor_inputs = graph.find_dependencies(predictor_names)
    expressions = [
        rule["steps"] for rule in (*sections.get("danger", ()), *sections.get("checks", ()))
    ]
    for treatment in sections.get("treatments", ()):
        expressions += [treatment["when"], *treatment["changes"].values()]
        for name in sorted(treatment["changes"].keys() - predictor_names - predictor_inputs):
            raise SpecError(
                f"treatments.{treatment['name']} changes {name}, so add that, or the feature that "
                "is derived from it, to local.keep"
            )
    # Feature selection also removes a question that only a dropped predictor reads.
    required_names = spec.questions.keys() - graph.find_dependencies(spec.features)
    required_names.update(name for steps in expressions for name in list_field_names(steps))
    required_names |= graph.find_dependencies(required_names) | predictor_inputs
    return tuple(
        _convert_to_question(field, field.name in predictor_inputs)
        for field in input_fields
        if field.name in required_names - predictor_names
    )


def _convert_to_question(field: Field, affects_risk: bool) -> Field:
    """Return `field` without the attributes of a predictor; without `affects_risk`, of advice too."""
    keys = ["blank_learned", "fallback", "effect", "wraps"]
    if not affects_risk:
        keys += "rare", "resolution", "change", "safe", "step", "max_move", "cost"
        field = field._replace(seen=field.range) if field.predictor else field
    return field._replace(predictor=False, **{key: Field._field_defaults[key] for key in keys})
