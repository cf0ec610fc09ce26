"""Toolkit-independent form state: pages, answers, validation problems and danger signs."""

from __future__ import annotations

from collections.abc import Mapping
from contextlib import suppress
from typing import TYPE_CHECKING, Any

from ..errors import InputError, Problem, check_choice, make_input_error
from ..inputs.calendars import format_date, get_today
from ..inputs.field_units import list_units
from ..inputs.fields import Field, FieldEncoder
from ..inputs.parsing import CategoryIndex, parse_number
from .pagination import get_keyboard_type, paginate_fields

if TYPE_CHECKING:
    from ..model import Model

_MISSING_VALUE_CODES = ("required", "half_a_place")


class Filling:
    """One person's answers as raw text, validated by the model's input rules."""

    def __init__(
        self,
        model: Model,
        answers: Mapping[str, Any] | None = None,
        *,
        language: str = "en",
        units: Mapping[str, str] | None = None,
    ) -> None:
        """Initialize the form. Pass `units` if `answers` were entered under another model version."""
        if model.takes_events:
            raise make_input_error("argument", f"{model.name} takes events, so it has no form")
        self.model = model
        self.language = language
        self._phrases = model.phrases(language)
        self.pages = paginate_fields(model.fields)
        self.page = 0
        self._inputs = {field.name: field for field in model.inputs}
        self._default_answers = {
            name: format_date(get_today(), field.calendar) if field.default == "today" else ""
            for name, field in self._inputs.items()
        }
        self.answers = dict(self._default_answers)
        # Name of the partly typed answer, which is excluded from validation and danger signs.
        self.typing: str | None = None
        self._is_submit_attempted = False
        # The previous value of each answer whose unit has changed, such as "5 mmol/L".
        self.asked_again: dict[str, str] = {}
        current_units = self.units
        for name, answer in model._assessor.encoder.split_pairs(answers or {}).items():
            if name not in self._inputs:
                continue
            self.answer(name, answer)
            text = self.answers[name].strip()
            unit = current_units.get(name, "")
            if text and units is not None and (old_unit := units.get(name, "")) != unit:
                self.answers[name] = ""
                self.asked_again[name] = f"{text} {self._phrases.unit(old_unit)}".rstrip()

    @classmethod
    def from_draft(cls, model: Model, draft: Any, *, language: str = "en") -> Filling:
        """Restore a form from `draft`.

        Under another model version, start at the first page and retain only the compatible answers.
        """
        if not isinstance(draft, Mapping) or not isinstance(draft.get("answers"), Mapping):
            raise make_input_error("argument", "this is not a draft of a form")
        if draft.get("model") != model.name:
            raise make_input_error(
                "argument", f"the draft is for {draft.get('model')!r}, not {model.name}"
            )
        is_same_version = draft.get("version") == model.version
        units = draft.get("units")
        previous_answers = draft.get("asked_again")
        if not isinstance(units, Mapping):
            units = None if is_same_version else {}
        form_state = cls(model, draft["answers"], language=language, units=units)
        is_unchanged = is_same_version and not form_state.asked_again
        if is_unchanged and draft.get("page") in range(len(form_state.pages)):
            form_state.page = int(draft["page"])
        if isinstance(previous_answers, Mapping):
            form_state.asked_again = {**previous_answers, **form_state.asked_again}
        return form_state

    @property
    def draft(self) -> dict[str, Any]:
        """Return serializable state for `from_draft`. It contains the answers, so store it securely."""
        model = {"model": self.model.name, "version": self.model.version}
        units = {"units": self.units, "asked_again": dict(self.asked_again)}
        return model | {"page": self.page, "answers": dict(self.answers)} | units

    @property
    def units(self) -> dict[str, str]:
        """Return each input's unit or calendar, to store with answers for another model version."""
        return list_units(self.model.inputs)

    @property
    def is_blank(self) -> bool:
        return not self.asked_again and all(
            text.strip() in ("", self._default_answers[name]) for name, text in self.answers.items()
        )

    @property
    def is_last_page(self) -> bool:
        return self.page == len(self.pages) - 1

    @property
    def questions(self) -> tuple[Field, ...]:
        """Return the current page's inputs. A location field has two."""
        return tuple(input_field for field in self.pages[self.page] for input_field in field.inputs)

    @property
    def still_to_ask(self) -> list[str]:
        """Return the names of the current page's blank inputs that are in `asked_again`."""
        names = (field.name for field in self.questions if field.name in self.asked_again)
        return [name for name in names if not self.answers[name].strip()]

    def keyboard(self, name: str) -> str:
        return get_keyboard_type(self._inputs[name])

    def choices(self, name: str) -> dict[str, str]:
        """Map each value of the categorical field `name` to its localized label."""
        field = self._inputs[name]
        return {value: self._phrases.value(field, code) for code, value in enumerate(field.values)}

    def answer(self, name: str, answer: object, *, is_typing: bool = False) -> None:
        """Set the answer to `name`. With `is_typing`, defer validating a partial number until `pause`."""
        check_choice("field", name, self._inputs)
        field = self._inputs[name]
        text = "" if answer is None or answer != answer else str(answer)
        if (
            field.values
            and text
            and (code := CategoryIndex(field.values).find_code(answer)) is not None
        ):
            text = field.values[code]
        elif field.type == "date" and text and not isinstance(answer, str):
            # A date object is Gregorian, but its text would be read in the field's calendar.
            try:
                text = str(field.decode_value(FieldEncoder(field).encode_answer(answer)))
            except InputError:
                text = f"{text[:10]} AD"
        self.answers[name] = text
        self.typing = name if is_typing and _is_partial_number(field, text.strip()) else None

    def pause(self) -> None:
        self.typing = None

    @property
    def dangers(self) -> tuple[str, ...]:
        """Return the danger signs from all pages."""
        answers = self.answers | ({self.typing: ""} if self.typing else {})
        return self.model.dangers(self._omit_unanswered_tick_boxes(answers), language=self.language)

    @property
    def problems(self) -> tuple[Problem, ...]:
        """Return the current page's problems. Missing values are reported only after `forward`."""
        return tuple(
            problem
            for problem in self._validate_current_page()
            if not (self.typing and problem.field == self.typing)
            and (self._is_submit_attempted or not self._is_missing_value_problem(problem))
        )

    def forward(self) -> bool:
        """Advance to the next page unless the current one has validation errors.

        Return True if this was the last page and every answer passed validation.
        """
        # A cleared optional answer may have been a danger sign, so block once to show it.
        needs_confirmation = self.still_to_ask and not self._is_submit_attempted
        self.typing = None
        self._is_submit_attempted = True
        if needs_confirmation or self._validate_current_page():
            return False
        if not self.is_last_page:
            self._set_page(self.page + 1)
            return False
        # A restored draft can be invalid on a page that was not revisited.
        problems = self._validate_answers(self.answers)
        self.page = min(
            (self._find_page_index(problem.field) for problem in problems), default=self.page
        )
        return not problems

    def back(self) -> bool:
        """Go to the previous page. Return False on the first page."""
        if self.page == 0:
            return False
        self._set_page(self.page - 1)
        return True

    def summary(self) -> list[str]:
        """Return one line per question, with the answer as it was entered."""
        phrases = self._phrases
        lines = []
        for name, field in self._inputs.items():
            text = self.answers[name].strip()
            value = self.choices(name).get(text, f"{text} {phrases.unit(field.unit)}".rstrip())
            lines.append(
                phrases.say("answer" if text else "blank", field=phrases.label(field), value=value)
            )
        return lines

    def _set_page(self, page_index: int) -> None:
        self.page = page_index
        self.typing = None
        self._is_submit_attempted = False

    def _find_page_index(self, field_name: str | None) -> int:
        """Return the index of the page with `field_name`, or the last index if no page has it."""
        for page_index, page in enumerate(self.pages):
            if any(field_name == field.name or field_name in field.columns for field in page):
                return page_index
        return len(self.pages) - 1

    def _validate_current_page(self) -> list[Problem]:
        """Return the current page's problems, treating answers on later pages as blank.

        Otherwise a check that spans two pages could block navigation to its cause.
        """
        visited_columns = {
            name for page in self.pages[: self.page + 1] for field in page for name in field.columns
        }
        answers = {
            name: text if name in visited_columns and name != self.typing else ""
            for name, text in self.answers.items()
        }
        current_names = {
            name for field in self.pages[self.page] for name in (field.name, *field.columns)
        }
        return [
            problem
            for problem in self._validate_answers(answers)
            if problem.field in current_names
            or problem.code == "failed_check"
            or (problem.field is None and self.is_last_page)
        ]

    def _validate_answers(self, answers: dict[str, str]) -> tuple[Problem, ...]:
        try:
            self.model.predict(self._omit_unanswered_tick_boxes(answers), language=self.language)
        except InputError as error:
            return error.problems
        return ()

    def _omit_unanswered_tick_boxes(self, answers: dict[str, str]) -> dict[str, str]:
        """Return `answers` without the blank ones that `predict` would read as a field's `blank`."""
        return {
            name: text
            for name, text in answers.items()
            if text.strip() or self._inputs[name].blank is None
        }

    @staticmethod
    def _is_missing_value_problem(problem: Problem) -> bool:
        return problem.code in _MISSING_VALUE_CODES or problem.field is None


def _is_partial_number(field: Field, text: str) -> bool:
    """Return whether `text` may be an incomplete number for `field`, as "12" is of 120.

    It may if it ends in a sign or separator, or if ten times its magnitude is within both the
    largest magnitude in `field.range` and twice that in `field.seen`. A date may until it has its
    full length.
    """
    if field.values or not text:
        return False
    if field.type == "date":
        return len(text) < len("YYYY-MM-DD")
    if text[-1] in "-.,":
        return True
    with suppress(ValueError):
        max_magnitude = min(max(map(abs, field.range)), 2 * max(map(abs, field.seen)))
        return abs(parse_number(text)) * 10 <= max_magnitude
    return False
