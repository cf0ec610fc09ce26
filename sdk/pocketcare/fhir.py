"""Parse a FHIR R4 QuestionnaireResponse and serialize a RiskAssessment."""

from __future__ import annotations

import re
from collections.abc import Collection, Iterator, Mapping
from datetime import date, datetime
from typing import TYPE_CHECKING, Any

from .errors import InputError, Problem, make_input_error
from .inference.heads import Prediction
from .inputs import ucum
from .inputs.fields import Field, FieldEncoder
from .inputs.parsing import CategoryIndex, normalize_category, normalize_text
from .inputs.quantities import parse_quantity
from .inputs.rows import RowEncoder
from .model import Model

if TYPE_CHECKING:
    from .counterfactuals.results import Advice

_RISK_CODE_SYSTEM = "http://terminology.hl7.org/CodeSystem/risk-probability"
_ABSENT_REASON = "StructureDefinition/data-absent-reason"
_MAX_DEPTH = 50
# UCUM writes a count or a score as 1, or as an annotation alone.
_DIMENSIONLESS = r"1|\{[^{}]*\}"
_FINAL_STATUSES = ("completed", "amended")
_YES_ALIASES = (True, "yes", "y")
_NO_ALIASES = (False, "no", "n")

Answer = Mapping[str, Any]


def risk_assessment(
    model: Model,
    prediction: Prediction | InputError,
    subject: str,
    advice: Advice | None = None,
    when: datetime | None = None,
) -> dict[str, Any]:
    """Serialize `prediction` as a RiskAssessment for `subject`, such as "Patient/123".

    `prediction` may be an InputError that has danger signs; one without them is re-raised.
    """
    if isinstance(prediction, InputError):
        if not prediction.dangers:
            raise prediction
        entry = _serialize_level("danger", prediction.dangers)
        problems = prediction.problems
        mitigations = []
    else:
        entry = _serialize_level(prediction.level, prediction.dangers) | _serialize_risk(
            model, prediction
        )
        problems = prediction.warnings
        mitigations = [prediction.band.say] if prediction.band else []
    resource: dict[str, Any] = {
        "resourceType": "RiskAssessment",
        "status": "preliminary" if isinstance(prediction, InputError) else "final",
        "subject": {"reference": subject},
        "occurrenceDateTime": (when or datetime.now()).astimezone().isoformat(timespec="seconds"),
        "method": {"text": f"PocketCare model {model.name}, version {model.version}"},
        "prediction": [{"outcome": {"text": model.card["outcome"]}, **entry}],
    }
    if advice and advice.options:
        mitigations += [*(option.text for option in advice.options), advice.caveat]
    if prediction.dangers or mitigations:
        resource["mitigation"] = "\n\n".join(prediction.dangers or mitigations)
    if problems:
        # Escape Markdown, because a warning can quote user input.
        resource["note"] = [
            {"text": re.sub(r"([\\`*_<>\[\]&#])", r"\\\1", problem.message)} for problem in problems
        ]
    return resource


def _serialize_level(level: str, danger_signs: tuple[str, ...]) -> dict[str, Any]:
    """Serialize `level` as a `qualitativeRisk`.

    FHIR has no code for either "danger", which is coded as high, or "unsure", which is left
    uncoded.
    """
    concept: dict[str, Any] = {"text": level}
    if level != "unsure":
        concept["coding"] = [
            {"system": _RISK_CODE_SYSTEM, "code": "low" if level == "low" else "high"}
        ]
    rationale = {"rationale": f"A danger sign applies, whatever the risk: {' '.join(danger_signs)}"}
    return {"qualitativeRisk": concept, **(rationale if danger_signs else {})}


def _serialize_risk(model: Model, prediction: Prediction) -> dict[str, Any]:
    """Serialize the risk of `prediction` as a `probabilityRange` in percent.

    `probabilityDecimal` is ambiguous: FHIR defines it as a percentage, but its example is a
    fraction.
    """
    percent = {
        "value": round(100 * prediction.risk, 4),
        "unit": "%",
        "system": ucum.SYSTEM,
        "code": "%",
    }
    entry: dict[str, Any] = {"probabilityRange": {"low": percent, "high": dict(percent)}}
    if prediction.level == "unsure":
        entry["rationale"] = "The model does not know this person well enough to call the risk low."
    elif not prediction.dangers:
        entry["rationale"] = f"A risk of {model.threshold:.1%} or more counts as high."
    return entry


def answers(
    model: Model, response: Mapping[str, Any], blank: Collection[str] = ()
) -> dict[str, Any]:
    """Convert a completed QuestionnaireResponse `response` to a row for `predict`.

    Each `linkId`, at any depth, is a field name. `blank` names the optional fields that count as
    blank if `response` has no item for them.
    """
    blank_names = set(RowEncoder(model.fields, 0).list_columns(blank)) if blank else set()
    try:
        status_problems = _check_status(response)
        row, problems = _parse_response(model, response)
        unanswered_items = {
            normalize_text(item["linkId"]): item for item in _iter_unanswered_items(response)
        }
    except (LookupError, TypeError, AttributeError) as error:
        raise make_input_error(
            "not_a_response", f"this is not a valid QuestionnaireResponse: {error!r}"
        ) from None
    if status_problems or problems:
        raise InputError(status_problems + problems, dangers=model.dangers(row))
    # `predict` rejects an absent key beside an unknown one, so known blanks become explicit.
    for field in model.inputs:
        link_id = normalize_text(field.name)
        links = {link_id, link_id.rpartition("/")[0], normalize_text(field.pair or "")} - {""}
        items = [unanswered_items[link] for link in links & unanswered_items.keys()]
        if field.blank is not None and _ABSENT_REASON in str(items):
            # The answer is unknown, and not an empty tick box.
            if field.missing:
                row.setdefault(field.name, field.missing[0])
        elif items or field.name in blank_names:
            row.setdefault(field.name, None)
    return row


def _iter_unanswered_items(parent_element: Mapping[str, Any]) -> Iterator[Mapping[str, Any]]:
    """Yield each item under `parent_element` with no value and no child items."""
    for item in parent_element.get("item", ()):
        if "linkId" in item and not (
            item.get("item") or any(map(_get_value_key, item.get("answer", ())))
        ):
            yield item
        for child in (item, *item.get("answer", ())):
            yield from _iter_unanswered_items(child)


def _reject_modifiers(element: Mapping[str, Any]) -> None:
    """Raise InputError if `element` has a modifier; FHIR forbids ignoring unsupported ones."""
    for key in ("modifierExtension", "implicitRules"):
        if element.get(key):
            message = f"the response has the modifier {key}, which may change what its answers mean"
            raise make_input_error("unknown_modifier", message)


def _check_status(response: Mapping[str, Any]) -> list[Problem]:
    if (
        response["resourceType"] != "QuestionnaireResponse"
        or response["status"] == "entered-in-error"
    ):
        raise make_input_error("not_a_response", "this is not a valid QuestionnaireResponse")
    if response["status"] not in _FINAL_STATUSES:
        message = f"the response is {response['status']!r:.40}, and only a completed one is scored"
        return [Problem(None, "unfinished_response", message)]
    return []


def _parse_response(
    model: Model, response: Mapping[str, Any]
) -> tuple[dict[str, Any], list[Problem]]:
    """Return the row of parsable answers in `response`, and the problems with the rest."""
    fields = {normalize_text(field.name): field for field in model.inputs}
    answers_by_link: dict[str, list[Answer]] = {}
    for parent_link, link_id, answer in _iter_answers(response, 0):
        path = f"{parent_link}/{link_id}"
        name = (
            path
            if normalize_text(link_id) not in fields and normalize_text(path) in fields
            else link_id
        )
        answers_by_link.setdefault(normalize_text(name), []).append(answer)
    problems: list[Problem] = []
    for question, checkboxes in _group_checkbox_fields(model).items():
        if choices := [
            answer for answer in answers_by_link.get(question, ()) if "valueBoolean" not in answer
        ]:
            try:
                selected_fields = _find_selected_fields(question, checkboxes, choices)
            except InputError as error:
                problems += error.problems
                continue
            for checkbox in checkboxes:
                if (
                    checkbox in selected_fields
                    or normalize_text(checkbox.name) not in answers_by_link
                ):
                    answers_by_link.setdefault(normalize_text(checkbox.name), []).append(
                        {"valueBoolean": checkbox in selected_fields}
                    )
            if question not in fields:
                del answers_by_link[question]
    pair_names = {normalize_text(field.pair): field.pair for field in model.inputs if field.pair}
    row: dict[str, Any] = {}
    for link_id, (answer, *extra_answers) in answers_by_link.items():
        if pair_name := pair_names.get(link_id):
            if extra_answers or _get_value_key(answer) != "valueString":
                problems.append(
                    Problem(pair_name, "not_a_pair", f"{pair_name} takes one valueString")
                )
            else:
                row[pair_name] = answer["valueString"]
        elif (field := fields.get(link_id)) is None:
            row[link_id] = None  # retained so that a misspelled linkId is detected
        elif extra_answers:
            problems.append(Problem(field.name, "repeated", f"{field.name} has several answers"))
        else:
            try:
                row[field.name] = _parse_answer(field, answer)
            except InputError as error:
                problems += error.problems
    return row, problems


def _iter_answers(
    parent_element: Mapping[str, Any], depth: int, parent_link_id: str = ""
) -> Iterator[tuple[str, str, Answer]]:
    """Yield (parent linkId, linkId, answer) for each answer under `parent_element`, recursively.

    Raise InputError if `depth` exceeds `_MAX_DEPTH`.
    """
    if depth > _MAX_DEPTH:
        raise make_input_error(
            "not_a_response", f"the response is nested more than {_MAX_DEPTH} deep"
        )
    _reject_modifiers(parent_element)
    for item in parent_element.get("item", ()):
        link_id = item.get("linkId", "")
        for answer in item.get("answer", ()):
            if _get_value_key(answer):
                yield parent_link_id, item["linkId"], answer
            yield from _iter_answers(answer, depth + 1, link_id)
        yield from _iter_answers(item, depth + 1, link_id)


def _get_value_key(answer: Answer) -> str:
    return next((key for key in answer if key.startswith("value")), "")


def _list_representations(answer: Answer) -> list[Any]:
    """Return the alternative representations of the value of `answer`, most specific first."""
    value_key = _get_value_key(answer)
    if value_key == "valueCoding":
        return [answer[value_key][key] for key in ("code", "display") if key in answer[value_key]]
    if value_key == "valueBoolean":
        if not isinstance(answer[value_key], bool):
            raise TypeError("valueBoolean is neither true nor false")
        return list(_YES_ALIASES if answer[value_key] else _NO_ALIASES)
    return [answer[value_key]]


def _parse_date(field: Field, text: str) -> str:
    """Convert the FHIR date or dateTime `text`, which is Gregorian, to the calendar of `field`."""
    try:
        # A dateTime starts with the date in the zone in which it was recorded.
        gregorian_date = date.fromisoformat(text[:10])
    except ValueError:
        message = f"{field.name} takes a date with a year, a month and a day, not {text!r:.40}"
        raise make_input_error("not_a_date", message, field.name) from None
    return str(field.decode_value(FieldEncoder(field).encode_answer(gregorian_date)))


def _parse_answer(field: Field, answer: Answer) -> object:
    if field.type == "date":
        if (value_key := _get_value_key(answer)) in ("valueDate", "valueDateTime"):
            return _parse_date(field, answer[value_key])
        if value_key != "valueString":
            message = f"{field.name} takes a valueDate, not a {value_key:.40}"
            raise make_input_error("not_a_date", message, field.name)
    if _get_value_key(answer) == "valueQuantity":
        return _parse_quantity(field, answer["valueQuantity"])
    if (
        _get_value_key(answer) == "valueBoolean"
        and not field.values
        and not _is_boolean_field(field)
    ):
        raise make_input_error(
            "not_a_number", f"{field.name} takes a number, not yes or no", field.name
        )
    if _get_value_key(answer) == "valueCoding" and field.unit and not field.values:
        raise make_input_error(
            "not_a_number", f"{field.name} takes a measurement, not a code", field.name
        )
    representations = _list_representations(answer)
    category_keys = set(map(normalize_category, field.values))
    matches = [
        representation
        for representation in representations
        if normalize_category(representation) in category_keys
    ]
    if _get_value_key(answer) == "valueCoding" and len(set(map(normalize_category, matches))) > 1:
        message = (
            f"{field.name} has the code {matches[0]!r} and the display {matches[1]!r}, which differ"
        )
        raise make_input_error("unknown_category", message, field.name)
    return (matches or representations)[0]


def _is_boolean_field(field: Field) -> bool:
    if not field.values:
        return 0 <= field.seen[0] <= field.seen[1] <= 1
    categories = CategoryIndex(field.values)
    return any(categories.find_code(alias) is not None for alias in (*_YES_ALIASES, *_NO_ALIASES))


def _group_checkbox_fields(model: Model) -> dict[str, list[Field]]:
    """Group checkbox fields by question: `signs/fever` is option `fever` of question `signs`."""
    checkboxes: dict[str, list[Field]] = {}
    for field in model.inputs:
        if "/" in field.name and _is_boolean_field(field):
            checkboxes.setdefault(normalize_text(field.name.rpartition("/")[0]), []).append(field)
    return checkboxes


def _find_selected_fields(
    question_name: str, checkbox_fields: list[Field], selected_answers: list[Answer]
) -> list[Field]:
    fields_by_code = {
        normalize_category(checkbox.name.rpartition("/")[2]): checkbox
        for checkbox in checkbox_fields
    }
    fields_by_alias = {
        normalize_category(checkbox.label): checkbox
        for checkbox in checkbox_fields
        if checkbox.label
    } | fields_by_code
    shares_codes = any(
        normalize_category(_list_representations(choice)[0]) in fields_by_code
        for choice in selected_answers
    )
    selected_fields = []
    for choice in selected_answers:
        aliases = list(map(normalize_category, _list_representations(choice)))
        if checkbox := next(
            (fields_by_alias[alias] for alias in aliases if alias in fields_by_alias), None
        ):
            selected_fields.append(checkbox)
        elif not _is_unrelated_choice(choice, fields_by_code.keys(), shares_codes):
            raise make_input_error(
                "unknown_category",
                f"{question_name}: cannot tell whether {aliases[0]!r:.60} means one of "
                f"{', '.join(fields_by_code)}; give each choice the code that its field's name ends with",
                checkbox_fields[0].name,
            )
    return selected_fields


def _is_unrelated_choice(
    choice: Answer, option_codes: Collection[str], has_shared_codes: bool
) -> bool:
    """Return whether `choice` is unused by the model, rather than an alias in `option_codes`.

    `has_shared_codes` is True if any choice for the same question is one of `option_codes`.
    """
    text = str(_list_representations(choice)[0]).strip()
    if any(token in option_codes for token in re.split(r"[\s,;|]+", normalize_text(text))):
        return False
    if has_shared_codes:
        return True
    # Otherwise require the format of `option_codes`: a SNOMED code or a label could be an alias.
    pattern = (
        r"[\w.-]+"
        if _get_value_key(choice) == "valueCoding" and "code" in choice["valueCoding"]
        else r"[a-z\d_.-]+"
    )
    if not re.fullmatch(pattern, text):
        return False
    digit_count = sum(map(str.isdigit, text))
    return any(
        abs(digit_count - sum(map(str.isdigit, code))) <= 1 and text.isdigit() == code.isdigit()
        for code in option_codes
    )


def _parse_quantity(field: Field, quantity: Mapping[str, Any]) -> object:
    comparator = quantity.get("comparator", "")
    if comparator not in ("", "<", "<=", ">", ">=") or (comparator and "value" not in quantity):
        message = f"{field.name} needs a value, and no comparator other than <, <=, > or >="
        raise make_input_error("not_a_number", message, field.name)
    # The UCUM code takes precedence; the display unit is used only if there is no such code.
    keys = (
        ("code", "unit") if quantity.get("system", ucum.SYSTEM) == ucum.SYSTEM else ("unit", "code")
    )
    unit = next((quantity[key] for key in keys if quantity.get(key)), "")
    if unit and not field.unit and not re.fullmatch(_DIMENSIONLESS, unit):
        message = f"{field.name} declares no unit, so a value in {unit:.40} cannot be checked"
        raise make_input_error("wrong_unit", f"{message}; add its unit to the spec", field.name)
    value: Any = quantity.get("value")
    if field.unit and unit and ucum.normalize_unit(unit) != ucum.normalize_unit(field.unit):
        try:
            text = f"{comparator}{float(value)} {unit}"
            value = parse_quantity(text, field.unit, field.type == "integer")
            if comparator:
                return field.decode_value(value)
        except (TypeError, ValueError, OverflowError):
            message = f"{field.name} must be in {field.unit}, not {unit:.40}"
            raise make_input_error("wrong_unit", message, field.name) from None
    return f"{comparator}{value}" if comparator else value
