"""Build the report section on clinical rules and the number of test rows that each matches."""

import numpy as np

from pocketcare.inputs import TRUE, UNKNOWN, Expression
from pocketcare.model import create_assessor
from pocketcare.triage import describe_rules

from ..data.questions import pad_question_columns
from ..privacy import is_k_anonymous_split
from .content import SUPPRESSED, Section, Table
from .context import BuildContext

_HEADERS = {
    "derived features": ["feature", "formula"],
    "danger signs": ["when", "it says", "test rows"],
    "checks": ["must hold", "or it says"],
}


def build_rules_section(context: BuildContext) -> Section:
    test_cohort = context.held_out.rows
    manifest = context.bundle.manifest
    assessor = create_assessor(context.bundle, context.scorer)
    inputs = assessor.encoder.inputs
    encoder = assessor.encoder
    unimputed_rows = pad_question_columns(test_cohort.x, len(inputs))
    table_columns = set(range(assessor.predictor_count))
    if test_cohort.source_x is not None:
        for field, values in zip(test_cohort.source_fields, test_cohort.source_x.T, strict=True):
            if (column := encoder.column_indexes.get(field.name, 0)) >= assessor.predictor_count:
                unimputed_rows[:, column] = values
                table_columns.add(column)
    if encoder.derivation:
        derived_rows = encoder.derivation.derive_rows(unimputed_rows, False)
        unimputed_rows[:, assessor.predictor_count :] = derived_rows[:, assessor.predictor_count :]

    def format_row_count(row_mask: np.ndarray) -> str:
        if not is_k_anonymous_split(test_cohort.person, row_mask):
            return SUPPRESSED if row_mask.mean() < 0.5 else "nearly all"
        return f"{row_mask.sum()} of {len(row_mask)} ({row_mask.mean():.0%})"

    def format_match_count(danger_sign: Expression) -> str:
        columns = encoder.resolve_sources(danger_sign.columns)
        missing_inputs = [inputs[column].name for column in columns if column not in table_columns]
        if len(missing_inputs) == len(columns):
            return "not in the table"
        truth_values = danger_sign.evaluate_batch(unimputed_rows)
        if missing_inputs:
            return f"cannot be counted without {', '.join(missing_inputs)}"
        note = ", and unknown where an answer is blank" if (truth_values == UNKNOWN).any() else ""
        return format_row_count(truth_values == TRUE) + note

    rule_descriptions = describe_rules(manifest, context.model.phrases())
    match_counts = [
        format_match_count(Expression(sign["steps"], inputs)) for sign in manifest.get("danger", ())
    ]
    tables = [
        Table(
            title.capitalize(),
            _HEADERS.get(title, []),
            [
                (*rule, match_counts[index]) if title == "danger signs" else rule
                for index, rule in enumerate(rules)
            ],
        )
        for title, rules in rule_descriptions.items()
    ]
    is_unsure = assessor.find_unsure_rows(test_cohort.x)
    note = "They are below the threshold, but have answers that the model knows too little about."
    tables.append(
        Table("", [], [("Test rows that are called unsure", format_row_count(is_unsure))], note)
    )
    intro = "A danger sign outranks the model. The scores in this report are the model's alone."
    if not match_counts:
        intro = "This bundle has no danger sign, so only the model can say that someone is at risk."
    return Section(
        "Rules in front of the model", "" if context.model.takes_events else intro, tables
    )
