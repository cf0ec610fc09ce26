"""Generate synthetic rows near the real ones, as a transfer set for distillation."""

import numpy as np

from pocketcare import Field
from pocketcare.inputs import map_columns_to_fields

from ..privacy import round_to_grid
from .columns import get_location_columns
from .locations import StudyArea

_LOCATION_POOL_SIZE = 12_000


def augment_rows(
    fields: tuple[Field, ...], rows: np.ndarray, row_count: int, rng: np.random.Generator
) -> np.ndarray:
    """Return `row_count` rows: a sample of `rows`, followed by perturbed copies.

    The copies have added noise, values swapped between rows, and simulated advice. They contain
    real values, so they must never be stored in a bundle.
    """
    real_rows = rows[rng.permutation(len(rows))[: row_count // 2]]
    synthetic_count = row_count - len(real_rows)
    x = rows[rng.integers(len(rows), size=synthetic_count)]
    swap_rates = rng.choice([0.05, 0.2, 0.5], synthetic_count)
    jitter_scales = rng.choice([0, 0.03, 0.1], synthetic_count)
    is_advised = rng.random(synthetic_count) < 0.35
    field_indexes = map_columns_to_fields(fields)
    for index, field in enumerate(fields):
        if field.axes:
            continue
        column_index = field_indexes.index(index)
        values = x[:, column_index]
        is_swapped = rng.random(synthetic_count) < swap_rates
        values[is_swapped] = rng.choice(rows[:, column_index], is_swapped.sum())
        if not field.values:
            values += rng.normal(size=synthetic_count) * jitter_scales * field.span
        is_uniform = rng.random(synthetic_count) < min(0.03, 0.4 / len(fields))
        values[is_uniform] = sample_uniform_values(
            field, int(is_uniform.sum()), rng, margin_fraction=0.5
        )
        if field.change:
            is_moved = is_advised & (rng.random(synthetic_count) < 0.6) & ~np.isnan(values)
            values[is_moved] = _simulate_advice(field, values[is_moved], rng)
        if not field.values:
            values[:] = np.clip(round_to_grid(values, field.resolution), *field.range)
        if field.fallback is None:
            values[rng.random(synthetic_count) < 0.01] = np.nan
    for location_field, columns in get_location_columns(fields):
        is_swapped = rng.random(synthetic_count) < 0.8
        x[is_swapped, columns] = rng.choice(
            _sample_locations(location_field, rows[:, columns], rng), is_swapped.sum()
        )
    return np.concatenate([real_rows, x])


def sample_uniform_values(
    field: Field, sample_count: int, rng: np.random.Generator, margin_fraction: float = 0
) -> np.ndarray:
    """Sample `sample_count` values uniformly from the observed range of `field`.

    The range is extended on each side by `margin_fraction` times its width.
    """
    if field.values:
        return rng.integers(len(field.values), size=sample_count).astype(float)
    margin = margin_fraction * field.span
    values = rng.uniform(field.seen[0] - margin, field.seen[1] + margin, sample_count)
    return np.clip(round_to_grid(values, field.resolution), *field.range)


def _simulate_advice(
    field: Field, current_values: np.ndarray, rng: np.random.Generator
) -> np.ndarray:
    sample_count = len(current_values)
    targets = (
        sample_uniform_values(field, sample_count, rng)
        if field.values
        else rng.uniform(field.safe[0], field.safe[1], sample_count)
    )
    bound = {"up": np.maximum, "down": np.minimum}.get(field.change or "")
    return bound(current_values, targets) if bound else targets


def _sample_locations(
    location_field: Field, points: np.ndarray, rng: np.random.Generator
) -> np.ndarray:
    """Return `_LOCATION_POOL_SIZE` jittered samples of `points`.

    The pool size is fixed because encoding a location can be slow.
    """
    noise_scales = (
        rng.choice([0.03, 0.1, 0.3], (_LOCATION_POOL_SIZE, 1))
        / StudyArea(location_field, points).radii_per_degree
    )
    jittered_points = (
        rng.choice(points, _LOCATION_POOL_SIZE) + rng.normal(size=noise_scales.shape) * noise_scales
    )
    return np.clip(jittered_points, *np.array([axis.range for axis in location_field.axes]).T)
