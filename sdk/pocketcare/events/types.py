"""Type aliases for the events and dates that the API accepts."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from datetime import date
from typing import Any

Events = Iterable[Mapping[str, Any]]
Day = date | str | int | float
