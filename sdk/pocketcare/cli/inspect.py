"""Implement `pocketcare inspect`: summarize a bundle's inputs and metrics."""

from __future__ import annotations

from typing import Any

from ..bundle.archive import Bundle
from ..i18n.phrases import describe_field
from ..model import Model
from ..triage.rule_descriptions import describe_rules
from ..utils.serialization import sanitize_text


def summarize_bundle(model: Model, bundle: Bundle) -> dict[str, Any]:
    manifest = bundle.manifest
    return {
        "name": model.name,
        "version": model.version,
        "format": bundle.format,
        "card": model.card,
        "signature": model.signature,
        "signed_anyway": bundle.has_verdict_override,
        "verdict": model.verdict,
        "findings": manifest["verdict"]["findings"] if "verdict" in manifest else [],
        "has_intervals": "interval" in manifest,
        "form": manifest["model"]["form"],
        "threshold": model.threshold,
        "outcome": manifest["outcome"],
        "margin": manifest["advice"]["margin"],
        "languages": model.languages,
        "fields": (*model.fields, *model.derived_fields),
        "rules": describe_rules(manifest, model.phrases()),
        "metrics": model.metrics,
    }


def format_summary(summary: dict[str, Any]) -> str:
    width = max(len(field.name) for field in summary["fields"])
    lines = [
        "{name}, version {version}: form {form}, signature {signature}".format(**summary),
        _format_verdict(summary),
        *_format_entries(summary["card"]),
        *_format_entries({"risk": summary["outcome"], "advice margin": summary["margin"]}),
        "fields:",
        *(f"  {field.name:<{width}}  {describe_field(field)}" for field in summary["fields"]),
        *(
            line
            for title, rules in summary["rules"].items()
            for line in _format_rules(title, rules)
        ),
        *_format_entries({"held-out metrics": summary["metrics"]}),
    ]
    return "\n".join(map(sanitize_text, lines))


def _format_verdict(summary: dict[str, Any]) -> str:
    causes = f" ({', '.join(summary['findings'])})" if summary["findings"] else ""
    override_notice = ", and it was signed with --anyway" if summary["signed_anyway"] else ""
    return f"verdict: {summary['verdict'] or 'none is recorded'}{causes}{override_notice}"


def _format_rules(title: str, rules: list[tuple[str, str]]) -> list[str]:
    return [f"{title}:", *(f"  {condition}: {consequence}" for condition, consequence in rules)]


def _format_entries(entries: dict[str, Any], indent: str = "") -> list[str]:
    lines = []
    for key, value in entries.items():
        if isinstance(value, dict):
            lines += [f"{indent}{key}:", *_format_entries(value, indent + "  ")]
        elif value not in ([], ""):
            value_text = f"{value:.4g}" if isinstance(value, float) else value
            value_text = ", ".join(map(str, value)) if isinstance(value, list) else value_text
            lines.append(
                f"{indent}{key}: {'withheld, or not measured' if value is None else value_text}"
            )
    return lines
