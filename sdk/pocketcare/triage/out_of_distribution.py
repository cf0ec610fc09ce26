"""Configure the detection of out-of-distribution values, and describe its findings."""

from __future__ import annotations

from math import inf, isnan, nan
from typing import TYPE_CHECKING, Any

from ..core.out_of_distribution import OodKernel
from ..errors import Problem
from ..inputs.fields import Field
from ..inputs.problems import make_problem
from ..inputs.rows import RowEncoder

if TYPE_CHECKING:
    from ..bundle.manifest import OodColumnConfig, OodConfig
    from ..i18n.phrases import Phrases

# At the plausible range's boundary, the unmodeled effect is this multiple of `base_effect`.
_BOUNDARY_EFFECT_FACTOR = 3
# Unicode noncharacters, which text does not contain.
_VALUE_MARKER = "\ufdd0\ufdd1"


def make_default_ood_config(input_fields: tuple[Field, ...]) -> OodConfig:
    """Return the out-of-distribution configuration for a bundle without a `familiar` section.

    The plausible range of each of `input_fields` extends its training range by half its width on
    each side, which is as far as the neural networks extrapolate.
    """
    columns: list[OodColumnConfig] = [
        {"usual": [f.seen[0] - f.span / 2, f.seen[1] + f.span / 2], "slopes": [0, 0], "spread": 0}
        for f in input_fields
    ]
    return {"columns": columns, "orders": [], "caution": 1.0, "always_warns": True}


def _configure_column(
    field: Field, column_config: OodColumnConfig, base_effect: float, is_coordinate: bool
) -> dict[str, Any]:
    """Return the parameters of `field` for `OodKernel`."""
    low, high = column_config["usual"]
    # A value whose sign never occurred in training is implausible, even if it is near zero.
    if not is_coordinate and field.seen[0] >= 0:
        low = max(low, 0)
    elif not is_coordinate and field.seen[1] <= 0:
        high = min(high, 0)
    slopes = list(column_config["slopes"])
    curvatures = [
        _BOUNDARY_EFFECT_FACTOR * base_effect / max(abs(plausible - seen), field.resolution) ** 2
        for seen, plausible in zip(field.seen, column_config["usual"], strict=True)
    ]
    if field.effect:
        # A monotone constraint excludes the low-risk tail.
        tail = field.effect == "lowers"
        slopes[tail] = curvatures[tail] = 0
    return {
        "is_blank_learned": field.blank_learned,
        "is_rare": [value in field.rare for value in field.values],
        "seen": (-inf, inf) if field.values or field.computed else field.seen,
        "plausible": (low, high),
        "slopes": slopes,
        "curvatures": curvatures,
        "default_effect": max(column_config["spread"], base_effect),
    }


class OutOfDistributionDetector(OodKernel):
    """Detect rows that are outside the training distribution that `ood_config` describes."""

    def __init__(self, encoder: RowEncoder, ood_config: OodConfig, threshold: float) -> None:
        self._inputs = encoder.inputs
        self._templates: dict[tuple[str, int, bool, Phrases], Problem] = {}
        coordinate_names = {
            name for field in encoder.fields if field.axes for name in field.columns
        }
        columns = [
            _configure_column(field, config, ood_config["caution"], field.name in coordinate_names)
            for field, config in zip(encoder.inputs, ood_config["columns"], strict=True)
        ]
        self.order_constraints = [
            (encoder.column_indexes[lower], encoder.column_indexes[higher], allow_equal)
            for lower, higher, allow_equal in ood_config["orders"]
        ]
        super().__init__(columns, self.order_constraints, threshold, ood_config["always_warns"])

    def describe_finding(
        self, kind: str, index: int, row: list[float], phrases: Phrases
    ) -> Problem:
        """Return the translated warning for the order constraint or the column of `row` at `index`.

        Warnings are frequent, so all of a message but its value is formatted once.
        """
        value = nan if kind == "unusual_order" else row[index]
        key = kind, index, isnan(value), phrases
        if key not in self._templates:
            self._templates[key] = phrases.problem(self._make_template(kind, index, isnan(value)))
        field_name, code, message = template = self._templates[key]
        if _VALUE_MARKER not in message:
            return template
        return Problem(
            field_name, code, message.replace(_VALUE_MARKER, phrases._format_param(value))
        )

    def _make_template(self, kind: str, index: int, is_blank: bool) -> Problem:
        if kind == "unusual_order":
            lower, higher, _ = self.order_constraints[index]
            field = self._inputs[lower]
            return make_problem(
                "unusual_order", field.name, field=field, other=self._inputs[higher]
            )
        field = self._inputs[index]
        if is_blank or field.values:
            return make_problem(
                "blank_fallback" if is_blank else "rare_category", field.name, field=field
            )
        key = "implausible" if kind == "outlier" else "outside_seen_range"
        low, high = field.seen
        return make_problem(key, field.name, field=field, value=_VALUE_MARKER, low=low, high=high)
