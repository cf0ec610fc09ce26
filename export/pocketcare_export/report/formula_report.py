"""Assemble the report for a published risk score, which has no training data."""

from pocketcare.bundle import Bundle
from pocketcare.i18n import describe_field
from pocketcare.model import Model
from pocketcare.triage import describe_rules

from ..findings import Findings
from ..spec.schema import Spec
from .content import Section, Table
from .renderer import render_report
from .summary_page import build_unvalidated_summary

_TRANSCRIPTION_GUIDANCE = (
    "It was copied from a publication.",
    "Have a second person check the formula and the units in the annex against the source.",
)


def render_score_report(
    spec: Spec, bundle: Bundle, example_risks: list[float], findings: Findings
) -> tuple[str, str]:
    model = Model(bundle)
    score = spec.settings
    phrases = model.phrases()
    card = model.card
    card_entries = {
        "Intended use": card["intended_use"] or "Not stated. Add report.intended_use to the spec.",
        "Source": score.source or "Not stated. Add score.source to the spec.",
        "Data": card["data"],
        "Reasons compare with": card.get("reference", "Nobody, so there are no reasons."),
        "Intervals": "None, since there are no rows to refit on.",
        "Bad input": "An answer outside its range is refused. Inside it, the formula is trusted.",
    }
    inputs = [
        (phrases.label(field), describe_field(field))
        for field in (*model.fields, *model.derived_fields)
    ]
    rules = [
        Table(title.capitalize(), [], rows)
        for title, rows in describe_rules(bundle.manifest, phrases).items()
    ]
    formula_rows = [
        (name, text.strip()) for name, text in (*score.let.items(), ("risk", score.risk))
    ]
    examples = [
        (", ".join(map(": ".join, example.answers.items())), example.risk, f"{risk:.3%}")
        for example, risk in zip(score.examples, example_risks, strict=True)
    ]
    examples_table = Table("Worked examples", ["answers", "the source", "this bundle"], examples)
    no_examples_note = (
        "" if examples else "No worked example was given, so a slip in copying would not show."
    )
    sections = [
        Section(
            "Model card",
            "",
            [Table("", [], list(card_entries.items())), Table("Inputs", [], inputs)],
        ),
        Section("The formula", no_examples_note, [Table("", [], formula_rows), examples_table]),
        Section("Rules in front of the model", "A danger sign outranks the score.", rules),
    ]
    summary_page = build_unvalidated_summary(model, bundle.manifest["verdict"])
    return render_report(
        model,
        summary_page._replace(next_steps=[_TRANSCRIPTION_GUIDANCE, *summary_page.next_steps]),
        sections,
        findings,
    )
