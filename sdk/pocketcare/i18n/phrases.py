"""Format results as localized text from built-in templates that a bundle may override."""

from __future__ import annotations

import re
from collections.abc import Sequence
from importlib import import_module
from typing import TYPE_CHECKING

from ..core.bounds import decode_bound
from ..errors import Problem
from ..inputs.fields import Field
from ..inputs.parsing import format_number
from ..inputs.problems import TranslatableProblem
from .english import ENGLISH

if TYPE_CHECKING:
    from ..bundle.manifest import LocalizedText, StoredTexts

DEFAULT_LANGUAGE = "en"
_BUILT_IN_LANGUAGES = ("fr", "ru")
PLACEHOLDER_PATTERN = r"\{(\w+)\}"


class Phrases:
    """A message formatter for one language. Untranslated text falls back to the bundle's default."""

    def __init__(self, texts_by_language: StoredTexts, language: str) -> None:
        bundle_texts = texts_by_language[language]
        self._language = language
        # A regional code such as "fr-CD" inherits the built-in "fr" catalog.
        base_language = language.lower().replace("_", "-").partition("-")[0]
        catalog = (
            import_module(f".{base_language}", __package__)
            if base_language in _BUILT_IN_LANGUAGES
            else None
        )
        self._labels = bundle_texts.get("labels", {})
        self._values = bundle_texts.get("values", {})
        self._units = getattr(catalog, "UNITS", {}) | bundle_texts.get("units", {})
        self._templates = (
            ENGLISH
            | texts_by_language[DEFAULT_LANGUAGE]
            | getattr(catalog, "TEXTS", {})
            | bundle_texts
        )
        self._bundle_texts = bundle_texts
        self._parsed_templates: dict[str, list[str]] = {}
        self._decimal_separator = self.say("decimal_mark")

    def say(self, key: str, **words: str) -> str:
        """Format the message template `key` with the placeholder values in `words`."""
        if key not in self._parsed_templates:
            # Odd segments are placeholder names. `str.format` would let a bundle access attributes.
            self._parsed_templates[key] = re.split(PLACEHOLDER_PATTERN, self._templates[key])
        segments = self._parsed_templates[key].copy()
        segments[1::2] = [words.get(name, "") for name in segments[1::2]]
        return "".join(segments)

    def is_own(self, key: str) -> bool:
        """Return whether the bundle defines the template `key` in this language."""
        return key in self._bundle_texts

    def label(self, field: Field) -> str:
        return self._labels.get(field.name) or field.label or field.name

    def action(self, kind: str) -> str:
        return self._labels.get(kind, kind)

    def value(self, field: Field, value: float) -> str:
        if field.values:
            name = field.values[int(value)]
            return self._values.get(field.name, {}).get(name, name)
        if field.type == "date":
            return str(field.decode_value(value))
        operator, number = decode_bound(value)
        if field.derived and abs(number) < 1000:
            number = float(f"{number:.4g}")
        return operator + self.amount(number, field.unit)

    def amount(self, value: float, unit: str) -> str:
        return f"{self.number(value)} {self.unit(unit)}".rstrip()

    def unit(self, unit: str) -> str:
        return self._units.get(unit, unit)

    def translated(self, text: LocalizedText) -> str:
        """Select this language's entry of the spec-defined `text`, else English, else the first."""
        if self._language in text:
            return text[self._language]
        return text[DEFAULT_LANGUAGE] if DEFAULT_LANGUAGE in text else next(iter(text.values()))

    def answer(self, field: Field, values: Sequence[float]) -> str:
        """Format the label of `field` with its encoded `values`, of which a location has two."""
        if values[0] != values[0]:
            return to_sentence_case(self.say("blank", field=self.label(field)))
        formatted_values = "; ".join(
            self.value(input_field, value - 360 * (input_field.wraps and value > 180))
            for input_field, value in zip(field.inputs, values, strict=True)
        )
        return to_sentence_case(self.say("answer", field=self.label(field), value=formatted_values))

    def problem(self, problem: Problem) -> Problem:
        """Return `problem` translated and with field labels, if it has a message template."""
        if not isinstance(problem, TranslatableProblem):
            return problem
        params = {name: self._format_param(param) for name, param in problem.params.items()}
        if "high" in params:
            unit = problem.params.get("derived", problem.params["field"]).unit
            params["high"] = self.amount(problem.params["high"], unit)
        return Problem(problem.field, problem.code, self.say(problem.key, **params))

    def _format_param(self, param: Field | float | str) -> str:
        if isinstance(param, Field):
            return self.label(param)
        return (
            param
            if isinstance(param, str)
            else format_number(param).replace(".", self._decimal_separator)
        )

    def number(self, value: float) -> str:
        # Round to 7 significant digits to hide floating-point error, but keep all integer digits.
        rounded = value if abs(value) >= 1e6 else float(f"{value:.7g}")
        return format_number(rounded).replace(".", self._decimal_separator)

    def percent(self, risk: float) -> str:
        return self.say("percent", number=f"{100 * risk:.1f}".replace(".", self._decimal_separator))

    def change(self, field: Field, old: float, new: float) -> str:
        key = "set" if field.values else "up" if new > old else "down"
        label = self.label(field)
        return self.say(key, field=label, old=self.value(field, old), new=self.value(field, new))

    def listing(self, items: list[str]) -> str:
        if len(items) == 1:
            return items[0]
        return self.say("and", first=", ".join(items[:-1]), last=items[-1])

    def option(self, changes: list[str], before: float, after: float) -> str:
        risks = {"before": self.percent(before), "after": self.percent(after)}
        # If the template ends a line with {changes}, put each change on its own line.
        if "{changes}\n" in self._templates["option"]:
            return self.say("option", changes="\n".join(map(to_sentence_case, changes)), **risks)
        return self.say("option", changes=self.listing(changes), **risks)


def to_sentence_case(text: str) -> str:
    """Capitalize the first letter of `text`, unless it starts with a word such as pH or eGFR."""
    return text if text[1:2].isupper() else text[:1].upper() + text[1:]


def describe_field(field: Field) -> str:
    if field.axes:
        domain = " and ".join(field.columns)
    elif field.type == "date":
        domain = f"YYYY-MM-DD in the {field.calendar} calendar"
    else:
        domain = " | ".join(field.values) or " to ".join(map(format_number, field.range))
    notes = [f"{field.type}, {domain} {field.unit}".rstrip()]
    if field.optional:
        notes.append("optional")
    if field.derived:
        notes.append("derived, never asked")
    if field.pair:
        notes.append(f"or number {field.part} of {field.pair}")
    if field.blank is not None:
        notes.append(f"blank means {field.blank}")
    if not field.predictor:
        notes.append("for the rules only")
    if field.change:
        safe_values = (" | " if field.values else " to ").join(
            map(str if field.values else format_number, field.safe)
        )
        notes.append(f"advice: {field.change}" + (f" into {safe_values}" if safe_values else ""))
    if field.change and field.max_move:
        notes.append(f"by at most {format_number(field.max_move)}")
    return "; ".join(notes)
