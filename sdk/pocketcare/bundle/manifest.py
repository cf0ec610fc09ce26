"""The schema of manifest.json. docs/bundle.md gives each key's meaning.

mypy checks writers and readers against these types, and `validate_bundle` checks each loaded
manifest against the same annotations.
"""

from typing import Annotated, Any, Literal, NotRequired, TypedDict

from .limits import MAX_CHURN_GAP, MAX_CO_OCCURRING_COUNT, MAX_COLUMNS, MAX_PER_DAY, MAX_PLAN_DAYS
from .schema import Range

Number = Annotated[float, Range(-1e16, 1e16)]
Positive = Annotated[float, Range(1e-16, 1e16)]
Fraction = Annotated[float, Range(0, 1)]
LogOdds = Annotated[float, Range(0, 1e3)]
LayerCount = Annotated[int, Range(1, 8)]


class _NamedField(TypedDict):
    name: str
    type: Literal["number", "integer", "category", "ordinal", "place", "date"]


class _Column(_NamedField, total=False):
    """A `Field` with one column, without the attributes that have their default values."""

    label: str
    unit: str
    optional: bool
    values: list[str]
    rare: list[str]
    range: list[Number]
    seen: list[Number]
    resolution: Positive
    blank_learned: bool
    fallback: Number
    wraps: bool
    computed: bool
    effect: Literal["raises", "lowers"]
    change: Literal["up", "down", "any"]
    safe: list[Number | str]
    step: Positive
    max_move: Positive
    cost: Positive
    missing: list[str]
    predictor: bool
    derived: bool
    calendar: Literal["gregorian", "ethiopian", "bikram_sambat"]
    default: Literal["today"]
    date_order: Literal["dmy", "mdy"]
    pair: str
    part: Annotated[int, Range(1, 2)]
    blank: str


class _Predictor(_Column, total=False):
    axes: list[_Column]


class ModelCard(TypedDict):
    outcome: str
    intended_use: str
    data: str
    teacher: str
    lineage: NotRequired[str]
    reference: NotRequired[str]


class StoredOutcome(TypedDict):
    """The outcome: `column`, `classes`, `bad` and `good`, or `horizon` and `times` for survival."""

    column: NotRequired[str]
    classes: NotRequired[list[str]]
    bad: NotRequired[list[str]]
    good: NotRequired[list[str]]
    horizon: NotRequired[Positive]
    times: NotRequired[list[Positive]]
    time_unit: NotRequired[str]
    origin: NotRequired[Positive]
    when: NotRequired[str]
    threshold: Fraction


class StoredCalibration(TypedDict):
    slope: Annotated[float, Range(1e-3, 1e3)]
    shifts: list[Annotated[float, Range(-1e3, 1e3)]]


class StoredBinding(TypedDict):
    name: str
    steps: list[Any]


class StoredModel(TypedDict):
    """The device model's configuration: `layers` for a net, `let` and `risk` for a formula."""

    form: Literal["net", "trees", "formula"]
    link: str
    layers: NotRequired[LayerCount]
    calibration: NotRequired[StoredCalibration]
    let: NotRequired[list[StoredBinding]]
    risk: NotRequired[list[Any]]


Conditions = dict[str, list[str]]
StoredRule = TypedDict(
    "StoredRule",
    {"if": Conditions, "then": Conditions, "lower": str, "higher": str, "gap": Number},
    total=False,
)


class AdviceLimits(TypedDict):
    radius: Number
    max_changes: Annotated[int, Range(1, 2**31)] | None
    rules: list[StoredRule]


class StoredAdvice(AdviceLimits):
    margin: LogOdds


class StoredAction(TypedDict):
    """A plan action. `brings` maps each metric to its minimum on a day with this action."""

    max_per_day: Annotated[int, Range(1, MAX_PER_DAY)]
    cost: Positive
    brings: NotRequired[dict[str, Annotated[int, Range(1, MAX_CO_OCCURRING_COUNT)]]]


class StoredJoin(TypedDict):
    """The `[join]` table of the spec."""

    predictor_events: list[str]
    assessment_events: NotRequired[list[str]]
    outcome_events: NotRequired[list[str]]
    instance: NotRequired[Literal["first", "last"]]


class StoredEvents(TypedDict):
    """Configuration for parsing a learner's events."""

    timezone: str
    has_clock: bool
    kinds: list[str]
    other_kinds: list[str]
    calendar: NotRequired[Literal["ethiopian", "bikram_sambat"]]


class StoredActivity(StoredEvents):
    plan_days: Annotated[int, Range(1, MAX_PLAN_DAYS)]
    actions: dict[str, StoredAction]
    churn_gap: Annotated[int, Range(1, MAX_CHURN_GAP)]


class StoredGenerator(TypedDict):
    layers: LayerCount
    variant: str


class StoredWeekGenerator(TypedDict):
    """The week generator's configuration.

    A vector of action counts is feasible if the fraction of generated weeks that contain it is at
    least `least`.
    """

    layers: LayerCount
    least: Fraction


# A spec-defined text by language code, and the postfix tokens of an expression, which its
# compiler validates.
LocalizedText = dict[str, str]
ExpressionTokens = list[Any]


class StoredCondition(TypedDict):
    """A danger sign or a check. `text` is the expression's source in the spec, for display."""

    steps: ExpressionTokens
    text: str
    say: LocalizedText


class StoredBand(TypedDict):
    start: Fraction
    label: LocalizedText
    say: LocalizedText


class StoredTreatment(TypedDict):
    """A treatment. `acts_on` includes every key of `changes`."""

    name: str
    label: LocalizedText
    source: LocalizedText
    when: ExpressionTokens
    text: str
    risk_ratio: Fraction
    changes: dict[str, ExpressionTokens]
    acts_on: list[str]
    excludes: list[str]


class OodColumnConfig(TypedDict):
    """Out-of-distribution parameters of one column.

    A number outside the `usual` range is implausible. `slopes` has the model's slopes toward the
    low and high ends, and `spread` is the effect of the highest-risk common answer, both in
    log-odds.
    """

    usual: list[Number]
    slopes: list[Annotated[float, Range(0, 1e16)]]
    spread: LogOdds


class OodConfig(TypedDict):
    """Configuration of out-of-distribution detection.

    Each of `orders` is (lower, higher, allow_equal), an ordering of two fields that held in
    training. With `always_warns`, a missing value not learned in training gets a warning even if it
    cannot affect the triage level.
    """

    columns: list[OodColumnConfig]
    orders: list[tuple[str, str, bool]]
    caution: LogOdds
    always_warns: bool


class StoredDerivation(TypedDict):
    name: str
    steps: ExpressionTokens
    text: str


class TriageConfig(TypedDict, total=False):
    """The manifest sections that convert a model's risk to a triage result."""

    questions: list[Annotated[dict[str, Any], _Column]]
    derived: list[StoredDerivation]
    danger: list[StoredCondition]
    checks: list[StoredCondition]
    bands: list[StoredBand]
    treatments: list[StoredTreatment]
    familiar: OodConfig


class StoredInterval(TypedDict):
    """The `scale` of the `interval` array and the minimum half-width `floor`, in log-odds."""

    scale: LogOdds
    floor: LogOdds


class StoredVerdict(TypedDict):
    """The build verdict. `findings` lists the codes that determined `level`."""

    level: Annotated[str, Literal["pass", "check", "stop"]]
    findings: list[str]


class ShapleyBudget(TypedDict):
    coalitions: Annotated[int, Range(2, 2**16)]
    slope_coalitions: NotRequired[Annotated[int, Range(2, 128)]]


class _Records(TypedDict, total=False):
    """Spec keys that define how to parse outcomes in a later evaluation."""

    outcome: dict[str, Any]
    events: dict[str, Any]
    design: dict[str, str]
    limits: dict[str, Fraction]
    known_beforehand: list[str]
    follow_up_days: Annotated[float, Range(0, 1e5)]
    is_measured: bool


# By language code: message templates by key, plus the `labels` and `values` tables.
StoredTexts = dict[str, dict[str, Any]]


class Manifest(ShapleyBudget, TriageConfig):
    """Model metadata. The archive writer adds the format version and the member index."""

    name: str
    version: Annotated[int, Range(1, 2**53)]
    card: ModelCard
    fields: list[Annotated[dict[str, Any], _Predictor]]
    max_blanks: Annotated[int, Range(0, MAX_COLUMNS)]
    outcome: StoredOutcome
    model: StoredModel
    advice: StoredAdvice
    texts: StoredTexts
    metrics: dict[str, Any]
    join: NotRequired[StoredJoin]
    activity: NotRequired[StoredActivity]
    generator: NotRequired[StoredGenerator]
    weeks: NotRequired[StoredWeekGenerator]
    interval: NotRequired[StoredInterval]
    verdict: NotRequired[StoredVerdict]
    # Predictors of a published score that have no reference value. If set, explanations are disabled.
    no_reference: NotRequired[list[str]]
    records: NotRequired[Annotated[dict[str, Any], _Records]]
