"""Convert between units of one kind, such as two units of mass."""

from __future__ import annotations

from .ucum import normalize_unit

_PREFIXES = {"": 1.0, "d": 1e-1, "c": 1e-2, "m": 1e-3, "u": 1e-6, "n": 1e-9, "p": 1e-12, "f": 1e-15}
_SECONDS_PER_DAY = 86_400
# The size of each unit, by kind. A year and a month are the Julian means, as in UCUM.
_SIZES_BY_KIND: dict[str, dict[str, float]] = {
    "mass": {"kg": 1e3, "lb_av": 453.59237, "oz_av": 28.349523125}
    | {f"{prefix}g": size for prefix, size in _PREFIXES.items()},
    "length": {"km": 1e3, "m": 1, "cm": 1e-2, "mm": 1e-3, "in_i": 0.0254, "ft_i": 0.3048},
    "volume": {f"{prefix}L": size for prefix, size in _PREFIXES.items()},
    "amount": {f"{prefix}mol": size for prefix, size in _PREFIXES.items()},
    "pressure": {"kPa": 1, "mmHg": 0.133322},
    "time": {"s": 1 / _SECONDS_PER_DAY, "min": 1 / 1440, "h": 1 / 24, "d": 1, "wk": 7}
    | {"mo": 365.25 / 12, "a": 365.25},
    "count": {"": 1.0} | {f"10*{exponent}": 10.0**exponent for exponent in (3, 6, 9, 12)},
}
_KINDS_AND_SIZES = {
    code: (kind, size) for kind, sizes in _SIZES_BY_KIND.items() for code, size in sizes.items()
}
_TEMPERATURE_CODES = {"Cel", "degF"}
_DIGIT_COUNT = 12


def convert_unit(number: float, source_unit: str, target_unit: str) -> float | None:
    """Convert `number` to `target_unit`, or return None if the units are not of one kind.

    Mass and amount of substance are different kinds, as their ratio depends on the analyte.
    """
    source, target = map(normalize_unit, (source_unit, target_unit))
    if source == target:
        return number
    if {source, target} == _TEMPERATURE_CODES:
        converted = (number - 32) / 1.8 if target == "Cel" else number * 1.8 + 32
    else:
        source_kind, source_size = _get_kind_and_size(source)
        target_kind, target_size = _get_kind_and_size(target)
        if not source_kind or source_kind != target_kind:
            return None
        converted = number * source_size / target_size
    # Remove floating-point error, so that 100.4 °F meets a threshold of 38 °C.
    return float(f"{converted:.{_DIGIT_COUNT}g}")


def is_known_unit(unit: str) -> bool:
    """Return whether `unit` can be converted to another."""
    code = normalize_unit(unit)
    return code in _TEMPERATURE_CODES or bool(code and _get_kind_and_size(code)[0])


def is_time_unit(unit: str) -> bool:
    return normalize_unit(unit) in _SIZES_BY_KIND["time"]


def _get_kind_and_size(code: str) -> tuple[str, float]:
    """Return the kind and the size of the unit `code`, or of a ratio of two. An unknown kind is ""."""
    numerator, slash, denominator = code.partition("/")
    kind, size = _KINDS_AND_SIZES.get(numerator, ("", 1))
    if not (kind and slash):
        return kind, size
    denominator_kind, denominator_size = _KINDS_AND_SIZES.get(denominator, ("", 1))
    return denominator_kind and f"{kind}/{denominator_kind}", size / denominator_size
