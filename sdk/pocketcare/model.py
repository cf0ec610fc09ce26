"""Load a bundle and expose it as `Model`, the public inference API."""

from __future__ import annotations

from collections.abc import Collection, Iterator
from contextlib import contextmanager
from functools import cached_property
from math import inf
from typing import TYPE_CHECKING, Any, cast

from .bundle.archive import (
    Bundle,
    BundleSource,
    describe_source,
    get_generator_filenames,
    read_bundle,
)
from .bundle.arrays import get_tensor
from .bundle.validation import validate_bundle
from .errors import MALFORMED_DATA_ERRORS, BundleError, check_choice, make_input_error
from .inference.heads import Prediction
from .inference.scorer import BundleScorer, Scorer
from .inputs.fields import Answer, Field
from .inputs.rows import Row, RowEncoder
from .triage.assessor import Assessor

if TYPE_CHECKING:
    from .bundle.keys import Keys
    from .bundle.manifest import StoredAction, StoredGenerator, StoredTexts, StoredWeekGenerator
    from .counterfactuals.analysis import Analysis
    from .counterfactuals.counterfactual_generator import CounterfactualGenerator
    from .counterfactuals.results import Advice, Treatments
    from .events.reader import ActivityEncoder
    from .events.types import Day, Events
    from .explanations.batch import Explanations
    from .explanations.explainer import Explainer
    from .explanations.results import Explanation
    from .i18n.phrases import Phrases
    from .inference.generator import Generator
    from .inputs.batches import Rows
    from .plans.planner import Planner
    from .plans.results import Plans, Progress
    from .treatments import TreatmentRanker
    from .triage.batch import Predictions


def load(path: BundleSource, backend: str = "auto", trusted_keys: Keys | None = None) -> Model:
    """Read and validate the bundle at `path` (or its bytes), and self-test it on `backend`.

    If `trusted_keys` is set, the bundle must be signed by one of those public keys.
    """
    check_choice("backend", backend, ("auto", "numpy", "onnx", "tflite"))
    bundle = read_bundle(path, trusted_keys)
    with _wrap_bundle_errors(describe_source(path)):
        validate_bundle(bundle)
        return Model(bundle, backend)


def create_scorer(bundle: Bundle, backend: str = "numpy") -> Scorer:
    """Create a scorer on `backend` for `bundle`, which must already be validated."""
    manifest = bundle.manifest
    fields = tuple(map(Field.from_json, manifest["fields"]))
    if "activity" not in manifest:
        return BundleScorer(RowEncoder(fields, manifest["max_blanks"]), bundle, backend)
    from .events.reader import ActivityEncoder

    return BundleScorer(ActivityEncoder(fields, manifest["activity"]), bundle, backend)


def create_assessor(bundle: Bundle, scorer: Scorer) -> Assessor:
    phrases_cache = _PhrasesCache(bundle.manifest["texts"])
    return Assessor(scorer, bundle.manifest, bundle.arrays, phrases_cache, bundle.is_stopped)


class _PhrasesCache:
    """Create and cache the `Phrases` of each language on first use."""

    def __init__(self, texts: StoredTexts) -> None:
        self._texts = texts
        self._cache = dict[str, "Phrases"]()

    def __call__(self, language: str) -> Phrases:
        if type(language) is not str or language not in self._cache:
            from .i18n.phrases import Phrases

            check_choice("language", language, list(self._texts))
            self._cache[language] = Phrases(self._texts, language)
        return self._cache[language]


@contextmanager
def _wrap_bundle_errors(bundle_name: object) -> Iterator[None]:
    try:
        yield
    except MALFORMED_DATA_ERRORS as error:
        raise BundleError(f"{bundle_name} is inconsistent: {error!r}") from error


class Model:
    """A loaded bundle, created by `load`. Instances are thread-safe."""

    def __init__(self, bundle: Bundle, backend: str = "numpy") -> None:
        manifest = bundle.manifest
        self._bundle = bundle
        self._scorer = create_scorer(bundle, backend)
        self._encoder = self._scorer.encoder
        self._requested_backend = backend
        self._margin = manifest["advice"]["margin"]
        self._assessor = create_assessor(bundle, self._scorer)
        self.name = manifest["name"]
        self.version = manifest["version"]
        self.card = manifest["card"]
        self.metrics = manifest["metrics"]
        self.verdict = manifest["verdict"]["level"] if "verdict" in manifest else None
        self.is_stopped = bundle.is_stopped
        self.has_reasons = "no_reference" not in manifest
        self._predictor = self._assessor.predictor
        self.languages = tuple(manifest["texts"])
        self.digest = bundle.digest
        self.signature = bundle.signature
        self.signer = bundle.signer
        encoder = self._assessor.encoder
        self.fields = tuple(field for field in encoder.fields if not field.derived)
        self.inputs = tuple(field for field in encoder.inputs if not field.derived)
        self.derived_fields = tuple(field for field in encoder.fields if field.derived)
        self.predictors = self._encoder.fields
        self.backend = self._scorer.backend
        self.threshold = self._scorer.threshold
        self.classes = self._scorer.head.classes
        self.times = self._scorer.head.times
        self.takes_events = "activity" in manifest
        self.time_unit = self._scorer.head.time_unit
        if "treatments" in manifest:
            # Compile eagerly to reject a malformed expression at load time.
            _ = self._treatment_ranker
        self._generator = self._load_generator("generator", manifest.get("generator"))
        self._week_generator = self._load_generator("weeks", manifest.get("weeks"))

    def _load_generator(
        self, generator_name: str, config: StoredGenerator | StoredWeekGenerator | None
    ) -> Generator | None:
        if config is None:
            return None
        from .inference.generator import Generator

        bundle = self._bundle
        backend = self.backend
        model_bytes = (
            bundle.files[get_generator_filenames(generator_name)[backend]]
            if backend != "numpy"
            else b""
        )
        return Generator(bundle.arrays, generator_name, config["layers"], backend, model_bytes)

    def __repr__(self) -> str:
        return f"<Model {self.name!r} version {self.version} on {self.backend}>"

    def __reduce__(self) -> tuple[Any, ...]:
        """Pickle the model as its bundle; unpickling reruns the self-test."""
        return Model, (self._bundle, self._requested_backend)

    def predict(self, row: Row, *, language: str = "en") -> Prediction:
        """Predict the risk and triage level for `row`, a dict of raw answers."""
        if language != "en":
            self.phrases(language)
        return self._predictor.predict_row(row, language)

    def dangers(self, row: Row, *, language: str = "en") -> tuple[str, ...]:
        """Return the danger-sign messages for `row`, even if it is incomplete or invalid."""
        return self._assessor.find_danger_signs(row, language)

    def cleaned(self, row: Row) -> dict[str, Answer]:
        """Return `row` with normalized answers: "37,5" becomes 37.5, and " YES" becomes "yes"."""
        return self._assessor.encoder.decode_row(self._predictor.assess_row(row, "en")[1])

    def list_sources(self, field_name: str) -> list[str]:
        """Return the asked fields behind the derived field `field_name`; for another, its own name."""
        encoder = self._assessor.encoder
        (name,) = encoder.resolve_field_names([field_name])
        if name not in encoder.column_indexes:
            return [name]
        columns = encoder.resolve_sources([encoder.column_indexes[name]])
        return [encoder.inputs[column].name for column in columns]

    def predict_many(
        self,
        rows: Rows,
        errors: str = "raise",
        blank: Collection[str] = (),
        *,
        language: str = "en",
    ) -> Predictions:
        """Predict risks for `rows`: a list of dicts, a dict of columns or a DataFrame.

        An invalid row raises InputError. With errors="collect" it instead gets a NaN risk,
        `high=True` and an entry in `.errors`. `blank` names the optional fields whose columns are
        known to be absent.
        """
        from .triage.batch import Predictions

        check_choice("errors", errors, ("raise", "collect"))
        check_choice("language", language, self.languages)
        return Predictions(self._assessor, rows, blank, language, raise_on_error=errors == "raise")

    def explain(self, row: Row, method: str = "shapley", *, language: str = "en") -> Explanation:
        """Attribute the risk of `row` to its fields, with `method` "shapley" or "lime"."""
        phrases = self.phrases(language)
        result, encoded_row, unimputed_row = self._predictor.assess_row(row, language)
        count = self._assessor.predictor_count
        return self._explainer.explain_row(
            encoded_row[:count], unimputed_row[:count], method, phrases, result
        )

    def explain_many(
        self,
        rows: Rows,
        method: str = "shapley",
        errors: str = "raise",
        blank: Collection[str] = (),
        *,
        language: str = "en",
    ) -> Explanations:
        """Explain each of `rows`, given as for `predict_many`. A rejected row's values are NaN."""
        from .explanations.batch import Explanations

        predictions = self.predict_many(rows, errors, blank, language=language)
        return Explanations(self._explainer, predictions, method, self.phrases(language))

    def analyse(self, rows: Rows, k: int = 5, fixed: Collection[str] | None = None) -> Analysis:
        """Compare `rows` with their `k` nearest prototypes on the other side of the threshold.

        Fields in `fixed` are held constant. The default is the non-actionable categorical fields.
        """
        from .counterfactuals.analysis import analyze_counterfactuals, list_default_fixed_fields
        from .counterfactuals.counterfactual_generator import validate_request
        from .inputs.batches import EncodedBatch

        validate_request(k, 0)
        if fixed is None:
            fixed = list_default_fixed_fields(self._encoder.fields)
        # Accept rule-only fields in `rows` without requiring them.
        source_names = {name for f in self.predictors for name in self.list_sources(f.name)}
        questions = self._assessor.encoder.fields[len(self.predictors) :]
        rule_only_names = [field.name for field in questions if field.name not in source_names]
        encoder = self._encoder.extend_for_rules(
            tuple(f._replace(optional=f.optional or f.name in rule_only_names) for f in questions),
            (),
            self._assessor.encoder.derivation,
        )
        batch = EncodedBatch(encoder, rows, rule_only_names)
        if batch.errors:
            raise batch.errors[min(batch.errors)]
        x = batch.x[:, : self._assessor.predictor_count]
        return analyze_counterfactuals(
            self._scorer, self._bundle.summaries, x, k, self._encoder.resolve_field_names(fixed)
        )

    def advise(
        self,
        row: Row,
        k: int = 3,
        method: str = "best",
        margin: float | None = None,
        locked: Collection[str] = (),
        *,
        max_changes: int | None = None,
        guided: bool = True,
        language: str = "en",
    ) -> Advice:
        """Return up to `k` counterfactuals that bring the risk of `row` below the threshold.

        `margin` is the target distance below the threshold in log-odds; None uses the bundle's
        default. `locked` names the fields that must not change. `guided=False` removes the limit on
        distance from the prototypes.
        """
        margin = self._margin if margin is None else margin
        return self._counterfactual_generator.generate_advice(
            row, language, k, margin, method, locked, max_changes, guided
        )

    def features(self, events: Events, as_of: Day) -> dict[str, float]:
        """Compute a churn model's feature row from `events` up to the end of day `as_of`."""
        return self._activity_encoder.build_feature_row(events, as_of)

    def plan(
        self,
        events: Events,
        as_of: Day,
        k: int = 3,
        margin: float | None = None,
        locked: Collection[str] = (),
        *,
        language: str = "en",
    ) -> Plans:
        """Return up to `k` activity plans for the days after `as_of`, excluding `locked` actions."""
        margin = self._margin if margin is None else margin
        return self._planner.generate_plans(
            events, as_of, k, margin, locked, self.phrases(language)
        )

    def progress(
        self,
        events: Events,
        today: Day,
        kept: str | None = None,
        locked: Collection[str] = (),
        *,
        language: str = "en",
    ) -> Progress:
        """Return the steps due `today` and the progress of plan `kept`, or a new plan if it lapsed.

        Persist the result's `kept` and pass it to the next call.
        """
        from .plans.progress_tracker import ProgressTracker

        tracker = ProgressTracker(
            self._planner, events, today, self._margin, self.phrases(language)
        )
        return tracker.get_progress(kept, locked)

    @property
    def actions(self) -> dict[str, StoredAction]:
        """Return `max_per_day` and `cost` for each action that a plan may include."""
        actions = self._activity_encoder.actions if self.takes_events else {}
        return {
            kind: {"max_per_day": action["max_per_day"], "cost": action["cost"]}
            for kind, action in actions.items()
        }

    @property
    def plan_days(self) -> int:
        return self._activity_encoder.plan_days

    def treatments(self, row: Row, *, language: str = "en") -> Treatments:
        """Rank the treatments that apply to `row`, singly and in combination, lowest risk first."""
        return self._treatment_ranker.rank_treatments(row, language)

    def phrases(self, language: str = "en") -> Phrases:
        """Return the message formatter for `language`, which must be in `languages`."""
        return self._assessor.get_phrases(language)

    @cached_property
    def outcome_fields(self) -> tuple[Field, ...]:
        """Return the fields of `Store.record_outcome`: the outcome and, for survival, its time.

        The result is empty for a churn model.
        """
        from .bundle.outcomes import build_outcome_fields

        with _wrap_bundle_errors(self.name):
            return build_outcome_fields(self._bundle.manifest)

    @property
    def bad_outcomes(self) -> list[str]:
        """Return the adverse values of `outcome_fields[0]`; empty if a cutoff defines the outcome."""
        from .bundle.outcomes import list_bad_outcomes

        return list_bad_outcomes(self._bundle.manifest)

    @property
    def follow_up_days(self) -> float | None:
        """Return the number of days after an assessment by which every outcome is known."""
        from .bundle.outcomes import get_follow_up_days

        return get_follow_up_days(self._bundle.manifest)

    @property
    def prototypes(self) -> list[dict[str, Answer]]:
        """Return synthetic rows that summarize the training data, indexed by `Option.prototype`."""
        return list(
            map(self._assessor.encoder.decode_row, self._list_summary_rows("prototypes", False))
        )

    def made_up_rows(self) -> list[dict[str, Answer]]:
        """Return complete synthetic rows that pass the checks, for testing or benchmarking an app."""
        encoder = self._assessor.encoder
        rows = self._list_summary_rows("prototypes", True) + self._list_summary_rows(
            "marginals", True
        )
        rules = self._assessor.rules
        return [
            encoder.decode_row(row)
            for row in rows
            if inf not in row and not rules.find_failed_checks(row)
        ]

    def _list_summary_rows(self, array_name: str, fills_blanks: bool) -> list[list[float]]:
        from .inference.synthetic_answers import complete_summary_rows

        summary = get_tensor(self._bundle.arrays, array_name)
        return complete_summary_rows(self._assessor.encoder, summary, fills_blanks)

    @property
    def _activity_encoder(self) -> ActivityEncoder:
        if not self.takes_events:
            raise make_input_error(
                "argument", f"{self.name} takes answers, not events: it is not a churn model"
            )
        return cast("ActivityEncoder", self._encoder)

    @cached_property
    def _explainer(self) -> Explainer:
        from .explanations.explainer import Explainer

        with _wrap_bundle_errors(self.name):
            return Explainer(
                self._scorer, self._bundle.arrays, self._bundle.manifest, self.has_reasons
            )

    @cached_property
    def _counterfactual_generator(self) -> CounterfactualGenerator:
        from .counterfactuals.counterfactual_generator import CounterfactualGenerator

        limits = self._bundle.manifest["advice"]
        with _wrap_bundle_errors(self.name):
            return CounterfactualGenerator(
                self._assessor, limits, self._bundle.summaries, self._generator
            )

    @cached_property
    def _treatment_ranker(self) -> TreatmentRanker:
        from .treatments import TreatmentRanker

        with _wrap_bundle_errors(self.name):
            return TreatmentRanker(self._assessor, self._bundle.manifest.get("treatments", ()))

    @cached_property
    def _planner(self) -> Planner:
        from .plans.feasibility import GeneratorFeasibility, HistoryFeasibility
        from .plans.planner import Planner

        activity_encoder = self._activity_encoder
        bundle = self._bundle
        if not activity_encoder.actions:
            raise make_input_error(
                "argument", "this bundle has no actions to plan with: add [actions] to its spec"
            )
        if self.is_stopped:
            raise make_input_error(
                "failed_tests", f"{self.name} failed its tests, so it makes no plans"
            )
        with _wrap_bundle_errors(self.name):
            if self._week_generator is None:
                return Planner(self._scorer, activity_encoder, HistoryFeasibility(activity_encoder))
            min_fraction = bundle.manifest["weeks"]["least"]
            feasibility = GeneratorFeasibility(
                activity_encoder, self._week_generator, bundle.arrays, min_fraction
            )
            return Planner(self._scorer, activity_encoder, feasibility)
