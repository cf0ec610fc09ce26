"""Build the model card, following the TRIPOD+AI reporting guideline."""

from typing import Any

import numpy as np

from pocketcare import Field
from pocketcare.events import EventReader
from pocketcare.i18n import describe_field

from ..data.cohort import Cohort
from ..evaluation.metrics import has_min_class_sizes
from ..privacy import count_people
from ..spec.schema import Spec
from .content import SUPPRESSED, Item, Section, Table, format_percent
from .context import BuildContext


def build_model_card(context: BuildContext) -> Section:
    spec = context.spec
    model = context.model
    dataset = context.dataset
    grouping_text = (
        "Each user's rows"
        if spec.events
        else f"Duplicates, and rows of one person or {spec.group},"
        if spec.group
        else "Duplicates, and rows of one person,"
    )
    threshold_source = (
        "set in the spec"
        if spec.outcome.threshold
        else "chosen on held-out predictions, for {} = {:g}".format(
            *spec.outcome.error_rate_limits.popitem()
        )
    )
    card_entries = {
        "Intended use": spec.report.intended_use
        or "Not stated. Add report.intended_use to the spec.",
        "Not for": (
            "Diagnosis or treatment. This is not a certified medical device, and it has been "
            "tested only on the data below."
        ),
        "Data": spec.report.data or "Not described. Add report.data to the spec.",
        "Outcome": f"The risk is the probability of {model.card['outcome']}.",
        "Threshold": f"{model.threshold:.1%}, {threshold_source}.",
        "Model": f"Teacher: {model.card['teacher']}. {context.results.conversion.route_description}",
        "Splits": f"{grouping_text} stay on one side of every split. Seed {spec.seed}.",
        **_describe_design(context.spec),
        "Blanks": (
            "A required answer cannot be blank. For an optional one, the model uses what "
            "training taught it about blanks; with under 10 examples, a typical value may stand in."
        ),
        "Intervals": (
            "Each risk has a 90% interval, from refits on bootstrap samples. It covers the luck of "
            "the sample. It does not cover bias, such as a clinic whose patients are unlike these."
            if "interval" in context.bundle.manifest
            else "None, since there were too few refits, or the model was trained elsewhere."
        ),
        "Bad input": (
            "A value outside its limits, an unknown category or an ambiguous number is "
            "refused, with the reason. Someone whose answers the model knows too little "
            "about is called unsure, never low."
        ),
        "Privacy": (
            "The bundle holds no person's row. Every figure in this report describes at least "
            "10 people, and a rate is withheld where it would give away a smaller count."
        ),
    }
    splits = {
        "teacher": dataset.teaching,
        "student": dataset.train,
        "validation": dataset.validation,
        "test": context.held_out.rows,
    }
    note = (
        "The teacher's rows include the student's, and the validation rows too unless they "
        "choose the threshold."
    )
    if dataset.fold_ids is not None:
        splits = {"training and testing": dataset.teaching}
        note = f"They were scored by {spec.folds}-fold cross-validation, and then all fitted on."
    items: list[Item] = [
        Table("", [], list(card_entries.items())),
        Table(
            "Rows",
            ["used by", "rows", "people", "with the outcome"],
            [_summarize_split(*pair) for pair in splits.items()],
            note,
        ),
        _build_inputs_table(context),
    ]
    return Section("Model card", "", items)


def _describe_design(spec: Spec) -> dict[str, str]:
    """Return the card's entry for the study design in `spec`, or {} if it declares none."""
    sentences = []
    if spec.weight:
        sentences.append(f"Fitting and every score are weighted by {spec.weight}.")
    if spec.outcome.entry:
        sentences.append(f"Each row is at risk only after {spec.outcome.entry} (delayed entry).")
    if spec.outcome.competing:
        sentences.append(
            f"The risk is a cumulative incidence, with these competing events: "
            f"{', '.join(spec.outcome.competing)}."
        )
    return {"Study design": " ".join(sentences)} if sentences else {}


def _summarize_split(split_name: str, cohort: Cohort) -> list[Any]:
    prevalence_text = format_percent(np.average(cohort.is_bad, weights=cohort.weights))
    is_disclosable = has_min_class_sizes(cohort)
    return [
        split_name,
        len(cohort),
        count_people(cohort.person),
        prevalence_text if is_disclosable else SUPPRESSED,
    ]


def _build_inputs_table(context: BuildContext) -> Table:
    model = context.model
    if model.takes_events:
        metrics = EventReader(context.bundle.manifest["activity"]).metrics
        rows = [
            ("Features", f"{len(model.fields)}, computed on the device from the learner's events"),
            ("Counted each day", ", ".join(metrics)),
            ("Plans may ask for", ", ".join(model.actions) or "nothing"),
        ]
        return Table("Inputs", [], rows)

    def format_field_row(field: Field) -> list[str]:
        # A rare category's label could identify a person.
        common_values = tuple(value for value in field.values if value not in field.rare)
        rare_labels = [f"{len(field.rare)} rare"] if field.rare else []
        redacted_field = field._replace(values=(*common_values, *rare_labels))
        is_profiled = field.predictor or field.seen != field.range
        has_range = is_profiled and field.type in ("number", "integer")
        range_text = "{:g} to {:g}".format(*field.seen) if has_range else ""
        return [context.get_field_label(field), describe_field(redacted_field), range_text]

    return Table(
        "Inputs",
        ["", "accepted answers", "seen in training"],
        [format_field_row(field) for field in (*model.fields, *model.derived_fields)],
    )
