"""Buttons that fill a location field from the GPS or the last visit."""

from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

from kivy.clock import mainthread

from pocketcare import Field

from ...i18n import _, capital
from ...widgets.buttons import Action
from ...widgets.layout import Column
from ...widgets.style import register_kit_widget
from ...widgets.text import Note, Text

LocationProvider = Callable[[Callable[[float, float], object], Callable[[str], object]], object]


@register_kit_widget
class LocationButtons(Column):
    def __init__(self, on_location: Callable[[dict[str, Any]], object]) -> None:
        super().__init__()
        self._on_location = on_location
        self._request_token = object()
        self.title = Text(bold=True)
        self.status_label = Note()
        self.gps_button = Action(icon="place")
        self.last_visit_button = Action()

    def bind_field(
        self,
        location_field: Field,
        label: str,
        location_provider: LocationProvider | None,
        last_answers: Mapping[str, Any],
    ) -> None:
        last_location = {name: last_answers.get(name) for name in location_field.columns}
        has_last_location = all(answer not in (None, "") for answer in last_location.values())
        self.title.text = capital(label)
        self.status_label.text = ""
        self.gps_button.text = _("Use this phone's position")
        self.gps_button.action = (
            partial(self._request_position, location_field, location_provider)
            if location_provider
            else None
        )
        self.last_visit_button.text = _("Same as the last visit")
        self.last_visit_button.action = lambda: self._apply_location(last_location)
        buttons = (
            self.gps_button if location_provider else None,
            self.last_visit_button if has_last_location else None,
        )
        self.show([self.title, *buttons, self.status_label])

    def cancel_request(self) -> None:
        """Invalidate the pending GPS request, so that its late result cannot overwrite newer
        answers.

        The newer answers may be a manually entered location, or belong to the next patient.
        """
        self._request_token = object()
        self.status_label.text = ""

    def _request_position(self, location_field: Field, location_provider: LocationProvider) -> None:
        self._request_token = request_token = object()
        self.status_label.text = _("Finding the position...")

        @mainthread
        def on_position(latitude: float, longitude: float) -> None:
            if self._request_token is request_token:
                coordinates = f"{latitude:.5f}", f"{longitude:.5f}"
                self._apply_location(dict(zip(location_field.columns, coordinates, strict=True)))

        @mainthread
        def on_error(message: str) -> None:
            if self._request_token is request_token:
                self.status_label.text = str(message)

        location_provider(on_position, on_error)

    def _apply_location(self, location_answers: dict[str, Any]) -> None:
        self.cancel_request()
        self._on_location(location_answers)
