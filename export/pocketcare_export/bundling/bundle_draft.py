"""Build a bundle draft: a serialized model and the metadata that the SDK needs."""

from dataclasses import dataclass
from functools import cache, cached_property, partial
from typing import Any

import numpy as np

from pocketcare import Field
from pocketcare.bundle import (
    AdviceLimits,
    Arrays,
    Conditions,
    ModelCard,
    StoredOutcome,
    StoredRule,
    StoredTexts,
    TrainingSummaries,
    TriageConfig,
)
from pocketcare.counterfactuals import Distance, find_low_risk_prototypes
from pocketcare.i18n import DEFAULT_LANGUAGE, Phrases
from pocketcare.inference import Scorer
from pocketcare.triage import Assessor

from ..data.cohort import Cohort
from ..data.dataset import Dataset, compute_max_blanks
from ..data.labels import find_label_indexes
from ..data.questions import create_question_fields
from ..device_models.serialized_model import SerializedModel
from ..privacy import coarsen_values
from ..spec.schema import AdviceRule, Spec
from ..utils.visits import compute_person_quantiles
from . import prototypes
from .out_of_distribution import fit_ood_config

SELF_TEST_ROW_COUNT = 16
BACKGROUND_ROW_COUNT = 16
MARGINAL_ROW_COUNT = 64
_RADIUS_QUANTILE = 0.95


@dataclass(frozen=True)
class BundleDraft:
    """A serialized model and its metadata, before assembly.

    `scorer` reproduces on-device predictions, so later stages can evaluate advice with it.
    `cohort_sections` holds the manifest sections that are specific to the training cohort's type.
    """

    serialized_model: SerializedModel
    scorer: Scorer
    outcome: StoredOutcome
    max_blanks: int
    summaries: TrainingSummaries
    self_test: Arrays
    advice: AdviceLimits
    texts: StoredTexts
    clinical: TriageConfig
    cohort_sections: dict[str, Any]

    @cached_property
    def assessor(self) -> Assessor:
        return Assessor(
            self.scorer,
            self.clinical,
            self.summaries._asdict(),
            cache(partial(Phrases, self.texts)),
        )


def create_bundle_draft(
    spec: Spec,
    serialized_model: SerializedModel,
    dataset: Dataset,
    threshold: float,
    triage_config: TriageConfig,
) -> BundleDraft:
    rng = np.random.default_rng(spec.seed)
    train = dataset.teaching
    outcome = train.serialize_outcome(spec.outcome, threshold)
    max_blank_count = max(map(compute_max_blanks, (train, dataset.validation)))
    scorer = Scorer(
        train.create_row_encoder(max_blank_count),
        serialized_model.description,
        serialized_model.arrays,
        outcome,
    )
    self_test_inputs = _generate_self_test_inputs(train, rng)
    self_test = {
        "self_test.inputs": self_test_inputs,
        "self_test.outputs": scorer.predict_outputs(self_test_inputs).astype(np.float32),
    }
    summaries = TrainingSummaries(
        prototypes.select_prototypes(train, scorer.is_high_risk, rng),
        prototypes.sample_marginals(train, BACKGROUND_ROW_COUNT, rng),
        prototypes.sample_marginals(train, MARGINAL_ROW_COUNT, rng),
        _compute_quartiles(train),
    )
    advice: AdviceLimits = {
        "radius": compute_prototype_radius(scorer, summaries.prototypes, dataset.validation.x),
        "max_changes": spec.advice.max_changes,
        "rules": serialize_advice_rules(spec, train.fields),
    }
    clinical_config = triage_config.copy()
    if not any(field.computed for field in train.fields):
        clinical_config["familiar"] = fit_ood_config(scorer, train, summaries.marginals)
    return BundleDraft(
        serialized_model,
        scorer,
        outcome,
        max_blank_count,
        summaries,
        self_test,
        advice,
        serialize_texts(spec, train.fields),
        clinical_config,
        train.manifest_sections,
    )


def create_trained_model_card(spec: Spec, teacher_name: str, train: Cohort) -> ModelCard:
    return {
        "outcome": spec.outcome.label or train.describe_outcome(spec.outcome),
        "intended_use": spec.report.intended_use,
        "data": spec.report.data,
        "teacher": teacher_name,
    }


def _generate_self_test_inputs(train: Cohort, rng: np.random.Generator) -> np.ndarray:
    rows = prototypes.sample_independent_rows(train.inputs, 8 * SELF_TEST_ROW_COUNT, rng)
    for field, column in zip(train.inputs, rows.T, strict=True):
        # Zeros detect runtimes that flush denormal thresholds, as tflite-runtime does on ARM.
        if field.seen[0] <= 0 <= field.seen[1] and not field.rare:
            column[rng.random(len(rows)) < 0.15] = 0
        if field.fallback is None:
            column[rng.random(len(rows)) < 0.15] = np.nan
    return rows[
        prototypes.find_identifying_rows(rows, train).argsort(kind="stable")[:SELF_TEST_ROW_COUNT]
    ]


def _compute_quartiles(train: Cohort) -> np.ndarray:
    """Return the quartiles of `train.x`, shape [columns, 3], with NaN for categorical columns."""
    return np.array(
        [
            np.full(3, np.nan)
            if field.values
            else coarsen_values(
                field,
                np.quantile(compute_person_quantiles(values, train.person), (0.25, 0.5, 0.75)),
            )
            for field, values in zip(train.inputs, train.x.T, strict=True)
        ]
    )


def serialize_advice_rules(spec: Spec, fields: tuple[Field, ...]) -> list[StoredRule]:
    """Serialize the `spec.advice.rules` that refer only to `fields`, with canonical labels."""
    categories_by_field = {field.name: field.values for field in fields}

    def normalize_labels(conditions: Conditions) -> Conditions:
        return {
            name: [
                categories_by_field[name][code]
                for code in find_label_indexes(labels, categories_by_field[name], "advice.rules")
            ]
            for name, labels in conditions.items()
        }

    def serialize_rule(rule: AdviceRule) -> StoredRule:
        if rule.when and rule.then:
            return {"if": normalize_labels(rule.when), "then": normalize_labels(rule.then)}
        return {"lower": str(rule.lower), "higher": str(rule.higher), "gap": rule.gap}

    return [
        serialize_rule(rule)
        for rule in spec.advice.rules
        if rule.features <= categories_by_field.keys()
    ]


def serialize_texts(spec: Spec, fields: tuple[Field, ...]) -> StoredTexts:
    categories_by_field = {
        field.name: field.values for field in fields + create_question_fields(spec)
    }
    texts: StoredTexts = {language: {} for language in (DEFAULT_LANGUAGE, *spec.rule_languages)}
    for language, spec_texts in spec.texts.items():
        texts[language] = texts.get(language, {}) | spec_texts
        texts[language]["values"] = {
            name: {
                categories_by_field[name][
                    find_label_indexes(
                        [label], categories_by_field[name], f"texts.{language}.values"
                    )[0]
                ]: text
                for label, text in translations.items()
            }
            for name, translations in spec_texts.get("values", {}).items()
            if name in categories_by_field
        }
    return texts


def compute_prototype_radius(scorer: Scorer, prototypes: np.ndarray, x: np.ndarray) -> float:
    """Return the `_RADIUS_QUANTILE` quantile of the nearest-prototype distance.

    Only the rows of `x` and `prototypes` that `scorer` classifies as low risk are used.
    """
    low_risk_rows = x[~scorer.is_high_risk(x)][:5000]
    prototype_rows = prototypes[find_low_risk_prototypes(scorer, prototypes)]
    if not len(low_risk_rows) or not len(prototype_rows):
        return 0.0
    distances = Distance(scorer.fields).compute_pairwise_distances(low_risk_rows, prototype_rows)
    return round(float(np.quantile(distances.min(1), _RADIUS_QUANTILE)), 2)
