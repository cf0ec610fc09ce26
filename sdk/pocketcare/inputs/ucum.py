"""Normalize unit names to UCUM codes for comparison."""

from __future__ import annotations

import re

from .parsing import normalize_text

SYSTEM = "http://unitsofmeasure.org"

# Aliases of each code, normalized and without spaces. An alias must not name another unit.
_ALIASES = {
    "a": "year years yr yrs y an ans année années año años год года лет",
    "mo": "mo mos month months mois mes meses мес",
    "wk": "wk w week weeks wks sa semaine semaines semana semanas нед",
    "d": "d day days j jour jours día días дней",
    "h": "hour hours hr hrs",
    "min": "min minute minutes mins",
    "s": "second seconds sec",
    "/min": "bpm 1/min /minute perminute beats/min beats/minute beatsperminute breaths/min "
    "breaths/minute breathsperminute уд/мин",
    "Cel": "c °c ℃ degc celsius °\u0441",
    "[degF]": "f °f ℉ degf fahrenheit",
    "mm[Hg]": "mmhg ммрт.ст.",
    "kg": "kg kgs kilogram kilograms кг",
    "g": "g gm gms gram grams \u0433",
    "[oz_av]": "oz ounce ounces",
    "ug": "mcg",
    "kPa": "kpa",
    "[lb_av]": "lb lbs pound pounds",
    "m": "metre metres meter meters",
    "cm": "cm centimetre centimetres centimeter centimeters см",
    "mm": "millimetre millimetres millimeter millimeters",
    "[in_i]": "in inch inches",
    "[ft_i]": "ft foot feet",
    "%": "percent",
    "kg/m2": "kg/m2",
    "mg/dL": "mg/dl",
    "g/dL": "g/dl gm/dl g%",
    "g/L": "g/l \u0433/л",
    "mg/L": "mg/l",
    "umol/L": "umol/l мкмоль/л",
    "mmol/L": "mmol/l ммоль/л",
    "meq/L": "meq/l",
    "/uL": "/mm3 cells/mm3 cells/ul",
    "/d": "/day perday",
}
_CODES_BY_ALIAS = {alias: code for code, aliases in _ALIASES.items() for alias in aliases.split()}
_SYMBOL_TRANSLATION = str.maketrans(
    {"\u00b5": "u", "\u03bc": "u", "²": "2", "³": "3", "º": "°", " ": None}
)


def normalize_unit(unit: str) -> str:
    """Return the canonical form of `unit`. As in UCUM, case is significant: mU is not MU."""
    # An annotation, such as {beats}, does not change a unit.
    text = re.sub(r"\{[^{}]*\}", "", unit).translate(_SYMBOL_TRANSLATION) or unit.strip("{} ")
    text = text.replace("10^", "10*").replace("^", "")
    code = _CODES_BY_ALIAS.get(normalize_text(text), text)
    code = re.sub(r"(?<![A-Za-z])([dcmunpf]?)l\b", r"\1L", code)  # a litre is l or L
    return re.sub(r"[\[\]]", "", code.replace("[iU]", "[IU]"))
