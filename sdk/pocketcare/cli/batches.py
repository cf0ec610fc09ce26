"""Format batch results column-wise, for rows without errors, warnings or danger signs.

The output matches the row-by-row output of `layouts`, except for a number's 16th decimal place. A
test enforces this.
"""

from __future__ import annotations

import json
from collections.abc import Callable
from itertools import repeat
from typing import TYPE_CHECKING, Any, Protocol

import numpy as np

from ..inference.heads import Band, Prediction
from ..utils.serialization import sanitize_text, to_json_value
from .float_format import format_decimals
from .output import INDENT, ResultWriter, RowMetadata, format_csv_row

if TYPE_CHECKING:
    from ..explanations.batch import Explanations
    from ..triage.batch import Predictions


class BatchResults(Protocol):
    predictions: Predictions

    def get_result(self, row_index: int) -> Any:
        """Return the result that the model gives for row `row_index` alone."""

    def format_rows(self, writer: ResultWriter, metadata: RowMetadata) -> list[str] | None:
        """Format each row for `writer`, ignoring errors, warnings and danger signs.

        Return None if `writer.output_format` has no fast path.
        """


class PredictionResults:
    def __init__(self, predictions: Predictions, include_interval: bool) -> None:
        self.predictions = predictions
        self._is_interval_requested = include_interval
        self._interval = predictions.interval if include_interval else None
        self._levels: list[str] = predictions.level.tolist()

    def get_result(self, row_index: int) -> Prediction:
        return self.predictions[row_index]

    def format_rows(self, writer: ResultWriter, metadata: RowMetadata) -> list[str] | None:
        lacks_interval = self._is_interval_requested and self._interval is None
        if self.predictions.survival is not None or lacks_interval or self.predictions.derived:
            return None
        if writer.output_format is None:
            return self._format_text_rows(writer, metadata)
        predictions = self.predictions
        probability_texts = list(map(format_decimals, predictions.probabilities.values()))
        # The risk usually equals one of the probabilities, so reuse that column's text.
        text_value_pairs = zip(probability_texts, predictions.probabilities.values(), strict=True)
        risk_texts = next(
            (
                text
                for text, values in text_value_pairs
                if np.array_equal(values, predictions.risk, True)
            ),
            None,
        )
        risk_texts = risk_texts or format_decimals(predictions.risk)
        interval_texts = (
            [] if self._interval is None else list(map(format_decimals, self._interval.T))
        )
        if writer.output_format == "csv":
            high_texts = self._format_levels(lambda level, _: str(level == "high"))
            level_texts = self._format_levels(
                lambda level, band: format_csv_row([level, "", *(band or ("", ""))])
            )
            return writer.format_csv_rows(
                [risk_texts, high_texts, *probability_texts, level_texts, *interval_texts], metadata
            )
        labels = ", ".join(
            f"{_escape_percent_signs(json.dumps(label))}: %s" for label in predictions.probabilities
        )
        template = (
            f'"risk": %s, "high": %s, "probabilities": {{{labels}}}, "survival": null, '
            '"warnings": [], %s' + (', "interval": [%s, %s]' if interval_texts else "")
        )
        high_texts = self._format_levels(lambda level, _: json.dumps(level == "high"))
        level_texts = self._format_levels(
            lambda level, band: json.dumps(
                {"level": level, "dangers": [], "band": to_json_value(band)}
            )[1:-1]
        )
        return writer.format_json_rows(
            template,
            [risk_texts, high_texts, *probability_texts, level_texts, *interval_texts],
            metadata,
        )

    def _format_text_rows(self, writer: ResultWriter, metadata: RowMetadata) -> list[str]:
        predictions = self.predictions
        widths = [max(len(label), 6) - 1 for label in predictions.probabilities]
        template = "%5d  %5d  %5.1f%%  %-6s" + "".join(f"  %{width}.1f%%" for width in widths)
        template += (
            "".join(
                f"  {_escape_percent_signs(sanitize_text(name))}: %s"
                for name in writer.passthrough_names
            )
            + "%s"
        )
        percents = [
            (100 * values).tolist()
            for values in (predictions.risk, *predictions.probabilities.values())
        ]
        columns: list[Any] = [
            metadata.row_numbers,
            metadata.line_numbers,
            percents[0],
            self._levels,
            *percents[1:],
        ]
        columns += [list(map(sanitize_text, cells)) for cells in metadata.passthrough_cells]
        columns.append(
            self._format_levels(
                lambda _, band: INDENT + sanitize_text(": ".join(band)) if band else ""
            )
        )
        if self._interval is not None:
            template += f"{INDENT}90%% interval of the risk: %.1f%% to %.1f%%"
            columns += (100 * self._interval.T).tolist()
        return list(map(template.__mod__, zip(*columns, strict=True)))

    def _format_levels(self, format_level: Callable[[str, Band | None], str]) -> list[str]:
        """Return each row's text, calling `format_level` once per distinct (level, band) pair."""
        if not any(self.predictions.band):
            texts_by_level = {level: format_level(level, None) for level in set(self._levels)}
            return list(map(texts_by_level.__getitem__, self._levels))
        pairs = list(zip(self._levels, self.predictions.band, strict=True))
        return list(map({pair: format_level(*pair) for pair in set(pairs)}.__getitem__, pairs))


class ExplanationResults:
    def __init__(self, explanations: Explanations) -> None:
        self._explanations = explanations
        self.predictions = explanations.predictions

    def get_result(self, row_index: int) -> Any:
        return self._explanations[row_index]

    def format_rows(self, writer: ResultWriter, metadata: RowMetadata) -> list[str] | None:
        """Return CSV rows, or None if `writer.output_format` is not "csv".

        The other formats need a sentence for each field.
        """
        if writer.output_format != "csv":
            return None
        explanations = self._explanations
        number_texts = map(
            format_decimals,
            (explanations.baseline, explanations.score, *explanations.contributions.values()),
        )
        return writer.format_csv_rows(
            [repeat(explanations.scale), *number_texts, repeat("")], metadata
        )


def _escape_percent_signs(text: str) -> str:
    return text.replace("%", "%%")
