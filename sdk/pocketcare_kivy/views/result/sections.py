"""Display-only sections of the result view."""

import math
from functools import cached_property
from typing import TYPE_CHECKING

from ...i18n import _, capital, in_100, language_for
from ...widgets.buttons import Fold
from ...widgets.layout import Card, Column, Pool
from ...widgets.style import register_kit_widget
from ...widgets.text import Heading, Note, Text
from .charts import ContributionBar, IconArray, SurvivalChart

if TYPE_CHECKING:
    from pocketcare import Explanation, Model, Prediction, Treatments

_MAX_REASONS = 5
_VISIBLE_TREATMENT_COUNT = 2
_MAX_TREATMENTS = 12


@register_kit_widget
class RiskSection(Column):
    """Display the risk as text and an icon array, with its interval and any survival curve."""

    def __init__(self) -> None:
        super().__init__(spacing="6dp")
        self._outcome_label = Note()
        self._risk_label = Text(bold=True, font_size="20sp")
        self._icon_array = IconArray()
        self._interval_label = Note()

    @cached_property
    def _survival_widgets(self) -> tuple[Text, SurvivalChart, Note]:
        return Text(bold=True), SurvivalChart(), Note()

    def set_prediction(self, model: Model, prediction: Prediction) -> None:
        phrases = model.phrases(language_for(model))
        outcome = phrases.say("outcome") or model.card["outcome"]
        self._outcome_label.text = _("The risk of: {outcome}", outcome=outcome)
        self._risk_label.text = capital(in_100(prediction.risk))
        self._icon_array.event_count = round(100 * prediction.risk)
        self._interval_label.text = _format_interval(prediction.interval)
        widgets = [self._outcome_label, self._risk_label, self._icon_array, self._interval_label]
        if survival := prediction.survival:
            title, curve, median_label = self._survival_widgets
            last_time = phrases.amount(survival.times[-1], survival.unit)
            title.text = _("Chance of no event, from now until time {time}", time=last_time)
            curve.survival = survival
            median_label.text = _("The median time is beyond {time}.", time=last_time)
            if survival.median is not None:
                median_time = phrases.amount(float(f"{survival.median:.2g}"), survival.unit)
                median_label.text = _("The median time is about {time}.", time=median_time)
            widgets += self._survival_widgets
        self.show(widgets)


def _format_interval(interval: tuple[float, float] | None) -> str:
    if interval is None:
        return ""
    return _(
        "With other records to learn from, it might have said {low} to {high} in 100.",
        low=math.floor(100 * interval[0]),
        high=math.ceil(100 * interval[1]),
    )


@register_kit_widget
class ExplanationSection(Column):
    def __init__(self) -> None:
        super().__init__(spacing="4dp")
        self._heading = Heading()
        self._pool = Pool(lambda: (Text(), ContributionBar()))

    def set_explanation(self, explanation: Explanation) -> None:
        contributions = explanation.contributions
        field_names = [name for name in explanation.sentences if contributions[name]][:_MAX_REASONS]
        widget_pairs = self._pool.take(len(field_names))
        for name, (sentence_label, bar) in zip(field_names, widget_pairs, strict=True):
            sentence_label.text = explanation.sentences[name]
            bar.contribution = contributions[name] / max(map(abs, contributions.values()))
        self._heading.text = _("Why") if field_names else ""
        self.show([self._heading, *(widget for pair in widget_pairs for widget in pair)])


@register_kit_widget
class TreatmentSection(Column):
    def __init__(self) -> None:
        super().__init__()
        self._heading = Heading()
        self._caveat_label = Note()
        self._pool = Pool(lambda: Card(Text()))
        self._overflow_section = Fold(opened=self._show_overflow_cards)

    def set_treatments(self, treatments: Treatments) -> None:
        self._options = treatments.options[:_MAX_TREATMENTS]
        self._heading.text = _("Treatments")
        self._caveat_label.text = treatments.caveat
        self._overflow_section.title = _("Other treatments")
        self._overflow_section.is_open = False
        visible_cards = self._prepare_cards(_VISIBLE_TREATMENT_COUNT)
        overflow_section = (
            self._overflow_section if len(self._options) > len(visible_cards) else None
        )
        self.show(
            [self._heading, *visible_cards, overflow_section, self._caveat_label]
            if visible_cards
            else []
        )

    def _show_overflow_cards(self) -> None:
        self._overflow_section.body.show(
            self._prepare_cards(_MAX_TREATMENTS)[_VISIBLE_TREATMENT_COUNT:]
        )

    def _prepare_cards(self, max_count: int) -> list[Card]:
        options = self._options[:max_count]
        cards = self._pool.take(len(options))
        for card, option in zip(cards, options, strict=True):
            card.children[0].text = option.text
        return cards


@register_kit_widget
class TextSection(Column):
    """Display lines of text under a heading."""

    def __init__(self) -> None:
        super().__init__(spacing="4dp")
        self._heading = Heading()
        self._pool = Pool(lambda: Text(font_size="15sp"))

    def set_content(self, heading: str, lines: list[str]) -> None:
        # Split into blocks: one texture for a long form could exceed an old GPU's size limit.
        blocks = ["\n".join(lines[start : start + 8]) for start in range(0, len(lines), 8)]
        labels = self._pool.take(len(blocks))
        for label, block in zip(labels, blocks, strict=True):
            label.text = block
        self._heading.text = heading
        self.show([self._heading, *labels])


def format_model_summary(model: Model) -> list[str]:
    verdict_messages = {
        "pass": _("It passed the tests of its build."),
        "check": _("The tests of its build left doubts. Its report says which."),
        "stop": _("It failed the tests of its build."),
    }
    intended_use = model.card["intended_use"]
    return [
        _("{name}, version {version}", name=model.name, version=model.version),
        verdict_messages.get(model.verdict or "", _("It carries no verdict from its build.")),
        _("Intended use: {use}", use=intended_use)
        if intended_use
        else _("Its intended use is not stated."),
        _("This is not a certified medical device."),
    ]
