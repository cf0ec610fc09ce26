"""Schema of the spec, a TOML file that declares the outcome, features and advice limits."""

import re
import tomllib
from typing import Annotated, Any, Literal, Self

from pydantic import AfterValidator, BeforeValidator, Field, model_validator

from pocketcare.bundle import MAX_ACTIONS, MAX_PLAN_DAYS
from pocketcare.errors import format_suggestion
from pocketcare.i18n import ENGLISH, PLACEHOLDER_PATTERN
from pocketcare.inputs import normalize_text
from pocketcare.tabular import FilePath, read_text

from ..errors import SpecError, reraise_as
from . import teachers
from .clinical import ClinicalRules
from .derived import FormulaGraph, resolve_derived_features
from .events import Action, EventColumns
from .feature import Feature
from .join import JoinSettings
from .outcome import Outcome
from .score import apply_default_outcome
from .validation import (
    Column,
    ColumnOrFalse,
    Fraction,
    Label,
    Labels,
    NormalizeText,
    SpecTable,
    coerce_bool_to_label,
    require_condition,
    validate_table,
)

MAX_FEATURES = 1000
_MAX_SPEC_BYTES = 1 << 20


class AdviceRule(SpecTable):
    """A constraint on advice: `if` and `then` for categories, `lower` and `higher` for numbers."""

    when: dict[str, Labels] | None = Field(None, alias="if")
    then: dict[str, Labels] | None = None
    lower: str | None = None
    higher: str | None = None
    gap: Annotated[float, Field(ge=0)] = 0

    @property
    def features(self) -> set[str]:
        return {*(self.when or ()), *(self.then or ()), *filter(None, (self.lower, self.higher))}

    @model_validator(mode="after")
    def _validate_keys(self) -> Self:
        presence_mask = [bool(part) for part in (self.when, self.then, self.lower, self.higher)]
        is_complete = presence_mask in ([True, True, False, False], [False, False, True, True])
        require_condition(is_complete, "", "needs either if and then, or lower and higher")
        return self


class AdviceSettings(SpecTable):
    max_changes: Annotated[int, Field(ge=1)] | None = None
    margin: Annotated[float, Field(ge=0, le=1000)] | None = None
    refits: Annotated[int, Field(ge=0, le=100)] = 16
    rules: list[AdviceRule] = Field(default_factory=list)


class ReportSettings(SpecTable):
    intended_use: str = ""
    data: str = ""
    area: Column | None = None
    geojson: str | None = None
    geojson_name: str | None = None

    @model_validator(mode="after")
    def _validate_geojson_area(self) -> Self:
        require_condition(self.area or not self.geojson, "area", "is required with geojson")
        return self


def _validate_fold_count(fold_count: int) -> int:
    if fold_count in (1, 2):
        raise ValueError("must be at least 3, or 0 to hold out a fifth of the rows")
    return fold_count


def _list_columns(features: dict[str, Feature]) -> list[str]:
    return [key for name, feature in features.items() for key in feature.columns or [name]]


class Spec(ClinicalRules):
    name: Annotated[Label, Field(min_length=1, max_length=100)]
    version: Annotated[int, Field(ge=1, lt=2**53)] = 1
    teacher: Annotated[str, NormalizeText] = "auto"
    teacher_columns: list[Column] | None = None
    teacher_output: (
        Annotated[Literal["probabilities", "logits", "log_probabilities"], NormalizeText] | None
    ) = None
    form: Annotated[Literal["net", "trees"], NormalizeText] | None = None
    group: Column | None = None
    person: ColumnOrFalse = None
    weight: ColumnOrFalse = None
    encoding: Column | None = None
    seed: Annotated[int, Field(ge=0, lt=2**31)] = 0
    folds: Annotated[int, Field(ge=0, le=20), AfterValidator(_validate_fold_count)] = 5
    skip_bad_rows: bool = False
    blank_bad_cells: bool = False
    allow_small_leaves: bool = False
    max_risk_error: Fraction | None = None
    outcome: Outcome
    features: Annotated[dict[str, Feature], Field(max_length=MAX_FEATURES)] = Field(
        default_factory=dict
    )
    join: JoinSettings | None = None
    events: EventColumns | None = None
    actions: Annotated[dict[str, Action], Field(max_length=MAX_ACTIONS)] = Field(
        default_factory=dict
    )
    plan_days: Annotated[int, Field(ge=1, le=MAX_PLAN_DAYS)] = 7
    generator: (
        Annotated[
            Literal["true", "false", "weighted", "differentiable"],
            BeforeValidator(coerce_bool_to_label),
            NormalizeText,
        ]
        | None
    ) = None
    advice: AdviceSettings = AdviceSettings()
    report: ReportSettings = ReportSettings()
    texts: dict[str, dict[str, Any]] = Field(default_factory=dict)
    # Set by `parse_spec`: the teacher's settings, and the non-predictor features.
    settings: Any = None
    questions: dict[str, Feature] = Field(default_factory=dict)

    @property
    def formula_graph(self) -> FormulaGraph:
        return FormulaGraph(self.features | self.questions)

    @property
    def table_features(self) -> dict[str, Feature]:
        """Return the features that a table must have: asked predictors, and derived ones' sources."""
        features = self.features | self.questions
        names = (*self.features, *self.formula_graph.predictor_sources)
        return {name: features[name] for name in names if features[name].formula is None}

    @property
    def feature_columns(self) -> list[str]:
        return _list_columns(self.table_features)

    @property
    def design_columns(self) -> list[str]:
        """Return the columns of sampling weights and of delayed entry."""
        return [name for name in (self.weight, self.outcome.entry) if name]

    @property
    def leakage_exempt_columns(self) -> list[str]:
        """Return the columns of features with `known_beforehand`, which skip leakage checks."""
        exempt_features = {
            name: feature for name, feature in self.features.items() if feature.known_beforehand
        }
        return _list_columns(exempt_features)

    @property
    def generator_variants(self) -> list[str]:
        """Return the variants of the counterfactual generator to train."""
        choice = self.generator or "false"
        return {"true": ["weighted", "differentiable"], "false": []}.get(choice, [choice])

    @model_validator(mode="after")
    def _validate_outcome_compatibility(self) -> Self:
        is_churn = self.outcome.churn_gap is not None
        require_condition(
            self.events if is_churn else self.features,
            "events" if is_churn else "features",
            "is required",
        )
        table_only_keys = ("features", "group", "person", "weight", "join", "blank_bad_cells")
        forbidden_keys = table_only_keys if is_churn else ("events", "actions", "plan_days")
        for key in self.model_fields_set.intersection(forbidden_keys):
            require_condition(
                False, key, f"{'does not apply to' if is_churn else 'needs'} a churn outcome"
            )
        if self.teacher == "score":
            message = "does not apply to a score: put its time in the label"
            require_condition(self.outcome.horizon is None, "outcome.horizon", message)
            require_condition(not self.outcome.good, "outcome.good", "does not apply to a score")
            for key in self.model_fields_set & {"form", "generator", "weight"}:
                require_condition(False, key, "does not apply to a score")
        if self.teacher in teachers.TEACHER_NAMES and self.teacher != "auto":
            is_compatible = (self.teacher in teachers.SURVIVAL_TEACHERS) == (
                self.outcome.horizon is not None
            )
            require_condition(
                is_compatible,
                "teacher",
                f"cannot be {self.teacher}: survival and churn outcomes, and only those, "
                f"take {teachers.SURVIVAL_TEACHERS[0]}; auto takes any outcome",
            )
        is_actionable = self.actions or any(feature.change for feature in self.features.values())
        require_condition(
            is_actionable or not self.generator_variants,
            "generator",
            "needs a feature with change, or actions",
        )
        return self

    @model_validator(mode="after")
    def _validate_references(self) -> Self:
        feature_columns = _list_columns(self.features)
        columns = [normalize_text(name) for name in (*feature_columns, *self.outcome.columns)]
        for name in feature_columns:
            message = f"uses the column {name!r} twice, or as the outcome too"
            require_condition(columns.count(normalize_text(name)) == 1, "features", message)
        require_condition(
            not self.weight or normalize_text(self.weight) not in columns,
            "weight",
            "names a column of sampling weights, which cannot be a feature or the outcome too",
        )
        for index, rule in enumerate(self.advice.rules):
            types = ("category", "ordinal") if rule.when else ("number", "integer")
            for name in sorted(rule.features):
                key = f"advice.rules.{index}"
                self._require_feature(name, key)
                require_condition(
                    self.features[name].predictor, key, f"needs {name} to be a predictor"
                )
                require_condition(
                    self.features[name].type in types, key, f"needs {name} to be a {types[0]}"
                )
        require_condition(
            self.features or not self.treatments, "treatments", "do not apply to a churn outcome"
        )
        for name, treatment in self.treatments.items():
            for feature in treatment.acts_on:
                self._require_feature(feature, f"treatments.{name}.acts_on")
            for feature in treatment.changes:
                self._require_feature(feature, key := f"treatments.{name}.changes")
                message = f"cannot set {feature}, which has a formula: change what that reads"
                require_condition(self.features[feature].formula is None, key, message)
                for predictor in self._list_affected_predictors(feature) or [feature]:
                    message = "may touch only a feature with a declared effect"
                    require_condition(
                        self.features[predictor].effect, key, f"{message}, and {predictor} has none"
                    )
        for language, texts in self.texts.items():
            self._validate_texts(texts, f"texts.{language}")
        return self

    def _list_affected_predictors(self, feature_name: str) -> list[str]:
        graph = self.formula_graph
        return [
            name
            for name, feature in self.features.items()
            if feature.predictor and feature_name in (name, *graph.find_dependencies([name]))
        ]

    def _require_feature(self, feature_name: str, spec_key: str) -> None:
        hint = format_suggestion(feature_name, self.features)
        require_condition(
            feature_name in self.features, spec_key, f"names no feature {feature_name!r}: {hint}"
        )

    def _validate_texts(self, phrase_table: dict[str, Any], key_prefix: str) -> None:
        schemas = {
            "labels": dict[str, str],
            "units": dict[str, str],
            "values": dict[str, dict[str, str]],
        }
        for key, text in phrase_table.items():
            hint = format_suggestion(key, [*ENGLISH, *schemas])
            require_condition(
                key in ENGLISH or key in schemas, f"{key_prefix}.{key}", f"is not a key: {hint}"
            )
            validate_table(schemas.get(key, str), text, f"{key_prefix}.{key}")
            if key in schemas:
                for name in text if self.features and key != "units" else ():
                    self._require_feature(name, f"{key_prefix}.{key}")
                continue
            expected_placeholders = set(re.findall(PLACEHOLDER_PATTERN, ENGLISH[key]))
            message = f"must have the placeholders of {ENGLISH[key]!r}"
            require_condition(
                set(re.findall(PLACEHOLDER_PATTERN, text)) == expected_placeholders,
                f"{key_prefix}.{key}",
                message,
            )


@reraise_as(SpecError)
def read_spec(path: FilePath) -> Spec:
    text = read_text(path, _MAX_SPEC_BYTES)
    try:
        document = tomllib.loads(text)
    except (ValueError, RecursionError) as error:
        # Escape the line, since the cause is often a curly quote or a no-break space.
        line_match = re.search(r"at line (\d+)", str(error))
        line = ": " + ascii(text.split("\n")[int(line_match[1]) - 1][:100]) if line_match else ""
        raise SpecError(f"{path} is not valid TOML: {error}{line}") from None
    return parse_spec(document)


def parse_spec(document: dict[str, Any]) -> Spec:
    """Validate `document` as a spec. A table named after a teacher holds its settings."""
    if "settings" in document:
        raise SpecError("settings is not a key: name the table after the teacher, such as [sep]")
    if "questions" in document:
        raise SpecError("questions is not a key: give a feature predictor = false")
    teacher_tables = {name: document[name] for name in teachers.TEACHER_NAMES if name in document}
    spec_keys = {key: value for key, value in document.items() if key not in teacher_tables}
    if normalize_text(str(document.get("teacher"))) == "score":
        spec_keys = apply_default_outcome(spec_keys)
    elif "score" in teacher_tables:
        raise SpecError('[score] needs teacher = "score"')
    spec: Spec = validate_table(Spec, spec_keys, extra_keys=teachers.TEACHER_NAMES)
    if spec.teacher not in teachers.TEACHER_NAMES:
        hint = format_suggestion(spec.teacher, teachers.TEACHER_NAMES)
        raise SpecError(f"teacher cannot be {spec.teacher!r}: {hint}")
    settings = {
        name: validate_table(teachers.SETTINGS[name], teacher_tables.get(name, {}), name)
        for name in {*teacher_tables, spec.teacher}
    }
    teacher_settings = settings[spec.teacher]
    if isinstance(teacher_settings, teachers.AutoSettings):
        teacher_settings = teacher_settings.resolve_models(
            spec.form, has_horizon=spec.outcome.horizon is not None
        )
    all_features = resolve_derived_features(spec.features)
    questions = {name: feature for name, feature in all_features.items() if not feature.predictor}
    features = {name: feature for name, feature in all_features.items() if feature.predictor}
    graph = spec.formula_graph
    for name in graph.list_sources(graph.inputs) if spec.generator_variants else ():
        if all_features[name].change:
            raise SpecError(
                f"generator cannot be used: advice changes {name}, which a formula reads, and a "
                "generator cannot recompute derived features. Remove generator; advise needs none"
            )
    exempt_names = {*graph.inputs, *graph.predictor_sources}
    for name, question in questions.items():
        if question.is_numeric and not (question.range or name in exempt_names):
            raise SpecError(
                f"features.{name} needs a range, as no training row shows what is plausible"
            )
    if questions and not features:
        raise SpecError("features needs at least one predictor")
    updates = {
        "settings": teacher_settings,
        "features": features,
        "questions": questions,
        "outcome": _inherit_date_format(spec.outcome, spec.features),
    }
    return spec.model_copy(update=updates)


def _inherit_date_format(outcome: Outcome, features: dict[str, Feature]) -> Outcome:
    """Return `outcome` with the calendar and date order of the feature that `outcome.start` names."""
    if (feature := features.get(outcome.start or "")) is None:
        return outcome
    return outcome.model_copy(
        update={
            "calendar": outcome.calendar or feature.calendar,
            "date_order": outcome.date_order or feature.date_order,
        }
    )
