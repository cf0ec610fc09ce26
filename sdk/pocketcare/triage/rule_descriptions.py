"""Describe a bundle's clinical rules for human review."""

from __future__ import annotations

from ..bundle.manifest import StoredTreatment, TriageConfig
from ..i18n.phrases import Phrases


def describe_rules(config: TriageConfig, phrases: Phrases) -> dict[str, list[tuple[str, str]]]:
    """Map each rule type in `config` to its (condition, message) pairs."""
    translate = phrases.translated

    def describe_treatment(treatment: StoredTreatment) -> str:
        effect = (
            f"the model's estimate for a change in {', '.join(treatment['changes'])}"
            if treatment["changes"]
            else f"risk ratio {treatment['risk_ratio']:g}"
        )
        return (
            f"{translate(treatment['label'])}; {effect}; source: {translate(treatment['source'])}"
        )

    rules = {
        "derived features": [
            (formula["name"], formula["text"]) for formula in config.get("derived", ())
        ],
        "danger signs": [
            (sign["text"], translate(sign["say"])) for sign in config.get("danger", ())
        ],
        "checks": [(check["text"], translate(check["say"])) for check in config.get("checks", ())],
        "bands": [
            (
                f"from {phrases.percent(band['start'])}",
                f"{translate(band['label'])}. {translate(band['say'])}",
            )
            for band in config.get("bands", ())
        ],
        "treatments": [
            (treatment["text"], describe_treatment(treatment))
            for treatment in config.get("treatments", ())
        ],
    }
    return {title: entries for title, entries in rules.items() if entries}
