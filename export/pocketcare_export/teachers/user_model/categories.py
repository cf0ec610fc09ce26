"""Extract the category vocabulary of each column from a fitted model."""

import json
from collections.abc import Iterator, Sequence
from contextlib import suppress
from functools import cached_property
from itertools import pairwise
from typing import Any

import numpy as np
import pandas as pd
from sklearn.impute import SimpleImputer
from sklearn.preprocessing import FunctionTransformer

from pocketcare.inputs import MISSING_TOKENS, CategoryIndex, normalize_category

from ...device_models.converters.ensembles import get_booster
from ...errors import ExportError
from .wrappers import flatten_transformers, get_library_name, unwrap_model


class CategoryVocabulary:
    """The categories of one column on which a model was fitted.

    If `is_native`, the model takes a pandas categorical with `values`, in order. If not
    `is_direct`, earlier pipeline steps may have transformed the values.
    """

    def __init__(self, categories: Any, is_native: bool = False, is_direct: bool = True) -> None:
        self.values = [value for value in categories if not pd.isna(value)]
        self.is_native = is_native
        self._is_direct = is_direct
        self._missing_values = [value for value in categories if pd.isna(value)]
        self._value_set = set(self.values)
        self.is_object = getattr(categories, "dtype", None) in (object,) or any(
            isinstance(value, str) for value in self.values
        )

    @cached_property
    def _categories(self) -> CategoryIndex:
        return CategoryIndex(map(str, self.values))

    def has_value(self, value: Any) -> bool:
        return value in self._value_set or self._categories.find_code(value) is not None

    def resolve_value(self, cell: Any, parsed_value: Any) -> Any:
        """Return the model's category for the raw `cell`, which pandas parsed as `parsed_value`."""
        if pd.isna(cell):
            is_valid_missing_value = not self._missing_values or any(
                type(missing_value) is type(parsed_value) for missing_value in self._missing_values
            )
            return parsed_value if is_valid_missing_value else self._missing_values[0]
        for value in (parsed_value, cell):
            if not pd.isna(value) and value in self._value_set:
                return value
        if not self._is_direct and isinstance(parsed_value, str):
            return parsed_value
        if (code := self._categories.find_code(cell)) is not None:
            return self.values[code]
        return self.resolve_value(np.nan, parsed_value) if pd.isna(parsed_value) else parsed_value


class HashedVocabulary(CategoryVocabulary):
    """A CatBoost vocabulary. CatBoost stores only category hashes, and rejects floats and NaN."""

    def __init__(self) -> None:
        super().__init__(())

    def resolve_value(self, cell: Any, parsed_value: Any) -> Any:
        if pd.isna(parsed_value):
            return parsed_value if normalize_category(cell) in MISSING_TOKENS else cell
        return (
            int(parsed_value)
            if isinstance(parsed_value, float) and parsed_value.is_integer()
            else parsed_value
        )


def extract_vocabularies(model: Any, table: pd.DataFrame) -> dict[Any, CategoryVocabulary]:
    """Map each column label of `model` to its vocabulary.

    `table` must have the model's columns, in the model's order.
    """
    components = unwrap_model(model)
    column_labels = list(table)
    library = get_library_name(components.input_step)
    if library in _BOOSTER_READERS:
        return dict(_BOOSTER_READERS[library](get_booster(components.estimator), table))
    if library == "catboost":
        return {
            column_labels[index]: HashedVocabulary()
            for index in components.estimator.get_cat_feature_indices()
        }
    if library == "interpret":
        labeled_bins = zip(column_labels, getattr(components.input_step, "bins_", ()), strict=False)
        return {
            name: CategoryVocabulary(bins[0])
            for name, bins in labeled_bins
            if bins and type(bins[0]) is dict
        }
    vocabularies = dict(
        _iter_encoder_vocabularies([*components.steps, components.estimator], column_labels, True)
    )
    # Voting or stacking.
    if not components.steps and hasattr(components.estimator, "named_estimators_"):
        for member in components.estimator.estimators_:
            vocabularies |= extract_vocabularies(member, table)
    if len(components.steps) == 1 and (
        read_categories := _BOOSTER_READERS.get(get_library_name(components.estimator))
    ):
        # The step may create categorical outputs that correspond to no input column.
        with suppress(ExportError):
            booster_vocabularies = read_categories(
                get_booster(components.estimator),
                _build_passthrough_frame(components.input_step, table),
            )
            vocabularies |= {
                label: values for label, values in booster_vocabularies if label in column_labels
            }
    return vocabularies


def has_dtype_metadata(model: Any) -> bool:
    """Return whether `model` records dtypes, so a column with no vocabulary was not categorical."""
    return get_library_name(unwrap_model(model).input_step) in _BOOSTER_READERS


def _build_passthrough_frame(step: Any, table: pd.DataFrame) -> pd.DataFrame:
    """Return the output of the ColumnTransformer `step`, with NaN in every transformed column."""
    columns: dict[Any, Any] = {}
    for name, transformer, selected_columns in getattr(step, "transformers_", ()):
        output_slice = step.output_indices_[name]
        if isinstance(transformer, FunctionTransformer) and transformer.func is None:
            columns |= {label: table[label] for label in selected_columns if label in table}
        columns |= {object(): np.nan for _ in range(len(columns), output_slice.stop)}
    return pd.DataFrame(columns, table.index)


def _iter_encoder_vocabularies(
    pipeline_steps: list[Any], column_labels: Any, is_direct: bool
) -> Iterator[tuple[Any, CategoryVocabulary]]:
    """Yield (label, vocabulary) for each identifiable column of the encoders in `pipeline_steps`."""
    for step in pipeline_steps:
        column_labels = getattr(step, "feature_names_in_", column_labels)
        if hasattr(step, "categories_") and len(column_labels) == len(step.categories_):
            for label, values in zip(column_labels, step.categories_, strict=True):
                yield label, CategoryVocabulary(values, is_direct=is_direct)
        for _, transformer, selected_columns in getattr(step, "transformers_", ()):
            if not hasattr(step, "feature_names_in_") and len(column_labels) == step.n_features_in_:
                selected_columns = np.atleast_1d(np.array(column_labels, object)[selected_columns])
            yield from _iter_encoder_vocabularies(
                flatten_transformers([transformer]),
                selected_columns if np.ndim(selected_columns) else (),
                is_direct,
            )
        if getattr(step, "_preprocessor", None) is not None:  # HistGradientBoosting's own encoder
            for label, vocabulary in _iter_encoder_vocabularies(
                [step._preprocessor], column_labels, is_direct
            ):
                yield (
                    label,
                    CategoryVocabulary(vocabulary.values, step is pipeline_steps[0], is_direct),
                )
        if not isinstance(step, SimpleImputer):
            column_labels = ()
            is_direct = False


def _read_xgboost_categories(
    booster: Any, table: pd.DataFrame
) -> Iterator[tuple[Any, CategoryVocabulary]]:
    learner = json.loads(booster.save_raw("json"))["learner"]["gradient_booster"]
    encodings = learner.get("gbtree", learner)["model"].get("cats", {}).get("enc", ())
    for index, (label, feature_type) in enumerate(
        zip(table, booster.feature_types or (), strict=False)
    ):
        column = table[label]
        if feature_type != "c":
            continue
        if index < len(encodings) and (values := _decode_xgboost_categories(encodings[index])):
            yield label, CategoryVocabulary(values, is_native=True)
        elif isinstance(column.dtype, pd.CategoricalDtype):
            yield label, CategoryVocabulary(column.cat.categories, is_native=True)
        elif isinstance(label, str):
            raise _create_categories_error(f"does not record the categories of {label}")


def _decode_xgboost_categories(encoding: dict[str, list[int]]) -> Sequence[Any]:
    """Return one column's categories, which are integers or slices of a UTF-8 buffer."""
    if "offsets" not in encoding:
        return encoding["values"]
    buffer = bytes(encoding["utf8_bytes"])
    return [buffer[start:stop].decode() for start, stop in pairwise(encoding["offsets"])]


def _read_lightgbm_categories(
    booster: Any, table: pd.DataFrame
) -> Iterator[tuple[Any, CategoryVocabulary]]:
    """Match the category lists of `booster` to the columns of `table`.

    LightGBM stores the lists in column order, but without column names.
    """
    vocabularies = [
        CategoryVocabulary(values, is_native=True) for values in booster.pandas_categorical or ()
    ]
    if not vocabularies:
        return
    labels = list(table)
    declared_indexes = booster.params.get("categorical_column") or booster.params.get(
        "categorical_feature"
    )
    for candidates in (
        [label for index, label in enumerate(labels) if index in (declared_indexes or ())],
        list(table.select_dtypes("category")),
        labels,
    ):
        matched_labels = _match_columns_in_order(vocabularies, candidates, table)
        if (
            matched_labels
            and matched_labels
            == _match_columns_in_order(vocabularies[::-1], candidates[::-1], table)[::-1]
        ):
            yield from zip(matched_labels, vocabularies, strict=True)
            return
    raise _create_categories_error("does not record which of its columns were pandas categories")


def _match_columns_in_order(
    vocabularies: Sequence[CategoryVocabulary], column_labels: Sequence[Any], table: pd.DataFrame
) -> list[Any]:
    """Return a label from `column_labels` for each of `vocabularies`, preserving order.

    A column of `table` matches a vocabulary that contains over 90% of its values. Return an empty
    list if any vocabulary is unmatched.
    """

    def is_matching_column(vocabulary: CategoryVocabulary, column_label: Any) -> bool:
        frequencies = table[column_label].value_counts(normalize=True).head(1000)
        return (
            sum(
                frequency for value, frequency in frequencies.items() if vocabulary.has_value(value)
            )
            > 0.9
        )

    remaining_labels = iter(column_labels)
    matched_labels = [
        next((label for label in remaining_labels if is_matching_column(vocabulary, label)), None)
        for vocabulary in vocabularies
    ]
    return [] if None in matched_labels else matched_labels


_BOOSTER_READERS = {"xgboost": _read_xgboost_categories, "lightgbm": _read_lightgbm_categories}


def _create_categories_error(reason: str) -> ExportError:
    return ExportError(
        f"your model {reason}: call `build` with the DataFrame that it was fitted on, with the "
        "same category dtypes"
    )
