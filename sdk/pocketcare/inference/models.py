"""Load a device model (a net, trees or a formula) from its manifest section and arrays."""

from __future__ import annotations

from collections.abc import Iterator
from functools import cached_property
from typing import TYPE_CHECKING

from ..bundle.arrays import ArrayMapping, get_tensor, list_layers
from ..core.models import DeviceModel, FormulaKernel
from ..inputs.expressions import COMPARISONS, NUMBER, Expression, PostfixTokens
from ..inputs.fields import Field, flatten_fields, map_columns_to_fields

if TYPE_CHECKING:
    import numpy as np

    from ..bundle.manifest import StoredModel
    from ..core.trees import TreeEnsembleModel


def load_device_model(
    config: StoredModel, arrays: ArrayMapping, fields: tuple[Field, ...]
) -> DeviceModel:
    """Load the model that `config` and `arrays` define. Its head applies any recalibration."""
    if config["form"] == "formula":
        return FormulaModel(config, fields)
    if config["form"] == "trees":
        return load_trees(arrays, fields)
    from ..core.nets import NetModel

    names = ("knots", "knot_starts", "centre", "frequencies", "phases")
    return NetModel(
        flatten_fields(fields),
        map_columns_to_fields(fields),
        {
            name: get_tensor(arrays, f"net.{name}").values
            for name in names
            if f"net.{name}" in arrays
        },
        list_layers(arrays, "net", config["layers"]),
    )


def load_trees(arrays: ArrayMapping, fields: tuple[Field, ...]) -> TreeEnsembleModel:
    from ..core.forest import Forest
    from ..core.trees import TreeEnsembleModel

    values = {
        name.removeprefix("trees."): get_tensor(arrays, name).values
        for name in arrays
        if name.startswith("trees.")
    }
    if len(values["cut_starts"]) != len(flatten_fields(fields)) + 1:
        raise ValueError("trees.cut_starts must have one range per input column")
    return TreeEnsembleModel(Forest(values, get_tensor(arrays, "trees.subsets").shape[1]))


class FormulaModel(FormulaKernel):
    """A published risk score: named intermediate expressions, then the risk."""

    def __init__(self, config: StoredModel, fields: tuple[Field, ...]) -> None:
        scope = list(fields)
        self._expressions = []
        for binding in config["let"]:
            self._expressions.append(Expression(binding["steps"], scope, NUMBER))
            scope.append(Field(binding["name"], "number"))
        self._expressions.append(Expression(config["risk"], scope, NUMBER))
        super().__init__(self._expressions, len(fields))
        self._column_indexes = {field.name: column for column, field in enumerate(fields)}
        self._token_lists = [*(binding["steps"] for binding in config["let"]), config["risk"]]

    @cached_property
    def thresholds(self) -> list[tuple[int, float]]:
        """Return the sorted (column, threshold) of each comparison of a field with a constant."""
        return sorted(
            {
                (self._column_indexes[name], threshold)
                for tokens in self._token_lists
                for name, threshold in _iter_comparison_thresholds(tokens)
                if name in self._column_indexes
            }
        )

    def evaluate_expressions(self, x: np.ndarray) -> np.ndarray:
        """Return `x` [rows, columns] with a column appended per binding and for the unclipped risk."""
        import numpy as np

        table = np.empty((x.shape[1] + len(self._expressions), len(x)))
        table[: x.shape[1]] = x.T
        for column, expression in enumerate(self._expressions, x.shape[1]):
            table[column] = expression.evaluate_batch(table.T)
        return table.T


def _iter_comparison_thresholds(tokens: PostfixTokens) -> Iterator[tuple[str, float]]:
    """Yield (name, threshold) for each direct comparison of a name with a constant in `tokens`."""
    for first, second, operator in zip(tokens, tokens[1:], tokens[2:], strict=False):
        for name, threshold in ((first, second), (second, first)):
            if operator in COMPARISONS and type(name) is list and type(threshold) is float:
                yield name[1], threshold
