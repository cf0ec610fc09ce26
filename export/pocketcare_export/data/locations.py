"""Study-area geometry shared by teachers and students."""

import numpy as np

from pocketcare import Field

from ..privacy import round_to_grid
from .columns import get_location_columns

# Length scales, as fractions of the locations' RMS distance from their center.
LENGTH_SCALES = (1 / 8, 1 / 4, 1 / 2, 1)


class StudyArea:
    """A local projection: `radii_per_degree` converts offsets from `center` to RMS radii."""

    def __init__(self, location_field: Field, points: np.ndarray) -> None:
        observed_ranges = np.array([axis.seen for axis in location_field.axes])
        self.center = np.array(
            [round_to_grid(sum(axis.seen) / 2, axis.resolution) for axis in location_field.axes]
        )
        axis_scales = np.array([1, max(np.cos(np.radians(self.center[0])), 0.05)])
        # Clip, so that a single outlier cannot dominate the scale.
        clipped_points = np.clip(points[~np.isnan(points).any(1)], *observed_ranges.T)
        radius = np.sqrt((clipped_points * axis_scales).var(0).sum())
        self.radii_per_degree = axis_scales / max(radius, location_field.axes[0].resolution / 10)

    def compute_offsets(self, points: np.ndarray) -> np.ndarray:
        """Return the offsets of `points` from `center` in RMS radii, or 0 for a missing coordinate."""
        return np.nan_to_num(points - self.center) * self.radii_per_degree


def sample_frequencies(count_per_scale: int, rng: np.random.Generator) -> np.ndarray:
    """Sample `count_per_scale` random Fourier frequencies for each of `LENGTH_SCALES`.

    The result has shape [2, frequencies], in radians per RMS radius.
    """
    return rng.normal(size=(2, count_per_scale * len(LENGTH_SCALES))) / np.repeat(
        LENGTH_SCALES, count_per_scale
    )


def find_swapped_coordinates(fields: tuple[Field, ...], x: np.ndarray) -> np.ndarray:
    """Return a mask of the rows of `x` whose latitude and longitude appear to be swapped.

    These rows are far from the median location, and near it once their coordinates are exchanged.
    """
    is_swapped = np.zeros(len(x), bool)
    for _, columns in get_location_columns(fields):
        is_finite = np.isfinite(x[:, columns]).all(1)
        if is_finite.any():
            points = x[is_finite, columns]
            distances, swapped_distances = (
                abs(coordinates - np.median(points, 0)).max(1)
                for coordinates in (points, points[:, ::-1])
            )
            radius = 5 * np.median(distances) + 0.01
            is_swapped[is_finite] |= (distances > 10 * radius) & (swapped_distances < radius)
    return is_swapped
