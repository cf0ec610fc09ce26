"""Serialize a draft spec as commented TOML."""

import textwrap
from keyword import iskeyword
from pathlib import Path
from typing import Any

import tomlkit

from pocketcare.errors import format_choices
from pocketcare.tabular import FileMetadata, FilePath, format_join

from ...data.audit.issues import format_feature_section
from ...data.audit.sentinels import format_toml_list
from .features import DraftSection

_MAX_EXCLUSION_COMMENTS = 1000
_KEY_COMMENTS = {
    "teacher": "docs/spec.md lists the others",
    "person": "rows that share this are one person, and stay on one side of every split",
    "group": "rows that share this stay on one side of every split",
    "blank_bad_cells": "CHECK: better, mend the cells that are named below",
    "skip_bad_rows": "CHECK: some rows seem to have latitude and longitude swapped",
}


def format_draft(
    root_section: DraftSection,
    outcome_section: DraftSection,
    feature_sections: dict[str, DraftSection],
    translations: dict[str, Any],
    metadata: FileMetadata,
) -> str:
    lines = [
        "# A draft. Settle each CHECK, and remove any feature not known when the prediction is made.",
        *format_section(root_section, _KEY_COMMENTS),
        *_format_join_section(metadata),
        "\n[outcome]",
        *format_section(outcome_section, {}),
        "\n# Advice changes no feature until you allow it. For a number, add for example:",
        '#   change = "down"\n#   safe = [110, 140]\n#   step = 5',
        "# Also optional: label, unit, range, optional, effect. See docs/spec.md.",
    ]
    for name, section in feature_sections.items():
        if section.table:
            lines += [f"\n[{format_feature_section(name)}]", *format_section(section, {})]
    lines += _format_rule_templates(feature_sections)
    exclusion_comments = [
        f"Left out {name}: {section.comments[0]}."
        for name, section in feature_sections.items()
        if not section.table
    ]
    if len(exclusion_comments) > _MAX_EXCLUSION_COMMENTS:
        exclusion_comments[_MAX_EXCLUSION_COMMENTS:] = [
            f"Left out {len(exclusion_comments) - _MAX_EXCLUSION_COMMENTS} more columns."
        ]
    text = "\n".join([*lines, "", *map(_format_comment, exclusion_comments)]).rstrip() + "\n"
    return text + "\n" + tomlkit.dumps({"texts": translations}) if translations else text


def _format_join_section(metadata: FileMetadata) -> list[str]:
    if metadata.join is None:
        return []
    comment = (
        "CHECK: the prediction is made at the last of predictor_events, or at each of "
        "assessment_events, from what they have recorded by then. The file's events are "
        f"{format_choices(metadata.event_names)}. See docs/files.md."
    )
    return ["", format_join(metadata.join), *format_section(DraftSection({}, [comment]), {})]


def _format_rule_templates(feature_sections: dict[str, DraftSection]) -> list[str]:
    """Return example clinical rules for a numeric feature in `feature_sections`, as comments.

    They are commented out because danger signs cannot be inferred from the data.
    """
    numeric_names = [
        name
        for name, section in feature_sections.items()
        if (section.table or {}).get("type") in ("number", "integer")
    ]
    example_feature = format_field_reference(numeric_names[0]) if numeric_names else "FEATURE"
    rules = {
        "danger": [{"when": f"{example_feature} >= LIMIT", "say": "Refer to the hospital today."}],
        "checks": [
            {"require": "ONE_FEATURE < ANOTHER", "say": "Why these answers cannot be right."}
        ],
        "bands": [{"from": 0.1, "label": "moderate", "say": "See again in three months."}],
        "treatments": {
            "example": {
                "label": "What you can offer",
                "when": f"{example_feature} >= LIMIT",
                "risk_ratio": 0.75,
                "source": "The trial or guideline",
            }
        },
    }
    intro = "Rules come before the model. Take yours from your guideline; see docs/rules.md."
    return ["", *comment_out_lines(f"{intro}\n{tomlkit.dumps(rules)}")]


def comment_out_lines(text: str) -> list[str]:
    return [_format_comment(line).rstrip() for line in text.splitlines()]


def derive_model_name(data_path: FilePath) -> str:
    return Path(data_path).name.split(".")[0][:100].strip() or "model"


def format_section(section: DraftSection, key_comments: dict[str, str]) -> list[str]:
    lines = []
    for key, value in (section.table or {}).items():
        line = (
            f"{key} = {format_toml_list(value)}"
            if key == "missing"
            else tomlkit.dumps({key: value}).strip()
        )
        lines.append(
            f"{line}  {_format_comment(key_comments[key])}" if key in key_comments else line
        )
    for comment in section.comments:
        lines += map(_format_comment, textwrap.wrap(comment, 110, break_on_hyphens=False))
    return lines


def _format_comment(text: str) -> str:
    return "# " + "".join(character if character.isprintable() else " " for character in text)


def format_field_reference(field_name: str) -> str:
    return (
        field_name
        if field_name.isidentifier() and not iskeyword(field_name)
        else f"field({field_name!r})"
    )
