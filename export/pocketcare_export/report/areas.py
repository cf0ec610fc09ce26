"""Group rows by an area column, or by a grid over their coordinates if there is none."""

import json
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from pocketcare.inputs import normalize_category
from pocketcare.tabular import read_text

from ..data.cohort import Cohort
from ..data.columns import get_location_columns
from ..errors import SpecError, reraise_as
from ..privacy import MIN_GROUP_SIZE, count_people, round_to_grid
from .content import Bars, Map, select_top_values

_GRID_SIZE = 7
_MAX_POINTS = 8000


class Areas(NamedTuple):
    """Row indexes of each area with at least `MIN_GROUP_SIZE` people, and any area outlines."""

    row_indexes: dict[str, np.ndarray]
    outlines: dict[str, Any]

    def build_chart(
        self, title: str, values_by_area: dict[str, float], is_signed: bool = False
    ) -> Map | Bars:
        if not self.outlines:
            return Bars(title, "", select_top_values(values_by_area, 20))
        return Map(title, values_by_area, self.outlines, is_signed)


@reraise_as(SpecError)
def read_outlines(path: Path, name_property: str | None) -> dict[str, Any]:
    """Read each area's exterior rings from the GeoJSON file `path`, downsampled to limit size."""
    try:
        outlines = {}
        for feature in json.loads(read_text(path))["features"]:
            properties = feature["properties"]
            geometry = feature["geometry"]
            name = (
                properties[name_property]
                if name_property
                else properties.get("name", next(iter(properties.values())))
            )
            polygons = (
                [geometry["coordinates"]]
                if geometry["type"] == "Polygon"
                else geometry["coordinates"]
            )
            outlines[str(name)] = [np.array(polygon[0], float)[:, :2] for polygon in polygons]
    except (ValueError, LookupError, TypeError, AttributeError, StopIteration) as error:
        raise SpecError(
            f"report.geojson must be a FeatureCollection of named polygons: {error!r}"
        ) from None
    step = 1 + sum(len(ring) for rings in outlines.values() for ring in rings) // _MAX_POINTS
    return {
        name: [ring[:: max(1, min(step, len(ring) // 6))].round(4).tolist() for ring in rings]
        for name, rings in outlines.items()
    }


def group_rows_by_area(cohort: Cohort, outlines: dict[str, Any]) -> Areas | None:
    if cohort.area is not None:
        canonical_names = {normalize_category(name): name for name in outlines}
        names = np.array(
            [canonical_names.get(normalize_category(area), area) for area in cohort.area]
        )
    elif locations := get_location_columns(cohort.fields):
        names, outlines = _assign_grid_cells(cohort, *locations[0])
    else:
        return None
    indexes_by_area = {
        str(name): np.flatnonzero(names == name) for name in np.unique(names) if name
    }
    indexes_by_area = {
        name: row_indexes
        for name, row_indexes in indexes_by_area.items()
        if count_people(cohort.person[row_indexes]) >= MIN_GROUP_SIZE
    }
    # Draw only grid cells with at least 10 people, since a cell's presence discloses a location.
    visible_outlines = (
        outlines if cohort.area is not None else {name: outlines[name] for name in indexes_by_area}
    )
    return Areas(indexes_by_area, visible_outlines) if indexes_by_area else None


def _assign_grid_cells(
    cohort: Cohort, location_field: Any, coordinate_columns: slice
) -> tuple[np.ndarray, dict[str, Any]]:
    resolution = max(axis.resolution for axis in location_field.axes)
    cell_size = float(
        round_to_grid(
            max(axis.span for axis in location_field.axes) / _GRID_SIZE, resolution, np.ceil
        )
    )
    corners = round_to_grid(cohort.x[:, coordinate_columns], cell_size, np.floor).tolist()
    cell_names = [f"{south:g}, {west:g}" if not np.isnan(south) else "" for south, west in corners]
    square = np.array([(0, 0), (1, 0), (1, 1), (0, 1)]) * cell_size
    return np.array(cell_names), {
        name: [(square + corner[::-1]).tolist()]
        for name, corner in dict(zip(cell_names, corners, strict=True)).items()
    }
