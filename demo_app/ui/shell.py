"""Root layout: app bar, current screen and tab bar."""

from collections import defaultdict
from collections.abc import Callable
from typing import Any

from kivy.core.window import Window
from kivy.uix.boxlayout import BoxLayout
from kivy.uix.widget import Widget

from pocketcare_kivy import Alert, AppBar, Column, Switcher, TabBar, worker

from ..i18n import _
from .widget_specs import Callback, Sheet, WidgetSpecs


class Shell(BoxLayout):
    """Root widget. A tab's top-level screen shows the tab bar; others show a back button."""

    def __init__(self, on_tab_selected: Callable[[str], object], is_trial: bool = False) -> None:
        """Create the layout, with a trial-mode banner above every screen if `is_trial`."""
        super().__init__(orientation="vertical")
        self.app_bar = AppBar()
        self.tab_bar = TabBar(on_tab_selected)
        self._body = Switcher()
        self._warning_label = Alert()
        self._banner = Column(self._warning_label, padding=("12dp", "6dp"))
        self._sheets: dict[str, Sheet] = defaultdict(Sheet)
        self._on_back: Callback | None = None
        self._navigation_count = 0
        self._trial_label = Alert() if is_trial else None
        for widget in (self.app_bar, self._body, self.tab_bar):
            self.add_widget(widget)
        if self._trial_label:
            self.add_widget(Column(self._trial_label, padding=("12dp", "2dp")), index=2)

    @property
    def current_screen(self) -> Widget:
        return self._body.current

    def show_screen(
        self,
        screen: Widget,
        title: str,
        on_back: Callback | None = None,
        on_back_key: Callback | None = None,
    ) -> None:
        """Display `screen` under `title`.

        `on_back` handles the app bar's arrow, and also the Back key unless `on_back_key` is given.
        """
        self._navigation_count += 1
        self._on_back = on_back_key or on_back
        self.app_bar.set(title, on_back)
        if self._trial_label:
            self._trial_label.text = _("Trial only: nothing is saved.")
        self._body.show(screen)
        self._set_widget_attached(self._banner, False)
        self._set_widget_attached(self.tab_bar, on_back is None)

    def show_sheet(
        self,
        sheet_name: str,
        title: str,
        widget_specs: WidgetSpecs,
        footer_specs: WidgetSpecs = (),
        on_back: Callback | None = None,
    ) -> Sheet:
        """Render `widget_specs` and `footer_specs` in the sheet `sheet_name`, and display it.

        The scroll position is preserved if the sheet is already displayed.
        """
        sheet = self._sheets[sheet_name]
        sheet.render_specs(widget_specs, footer_specs)
        if sheet is not self.current_screen:
            sheet.page.scroll_to_top()
        self.show_screen(sheet, title, on_back)
        return sheet

    def is_sheet_visible(self, sheet_name: str) -> bool:
        return sheet_name in self._sheets and self._sheets[sheet_name] is self.current_screen

    def run_job(
        self,
        job: Callable[[], Any],
        on_done: Callable[[Any], object],
        on_error: Callable[[Exception], object] | None = None,
    ) -> None:
        """Run `job` on the worker thread. Skip `on_done` and `on_error` after a navigation."""
        worker.run(job, self.guard_callback(on_done), on_error and self.guard_callback(on_error))

    def guard_callback(self, callback: Callable[[Any], object]) -> Callable[[Any], object]:
        """Wrap `callback` so that it does nothing after a navigation.

        A late result must not reopen a screen, especially a PIN-protected one.
        """
        navigation_count = self._navigation_count
        return lambda result: navigation_count == self._navigation_count and callback(result)

    def show_warning(self, message: str) -> None:
        """Display `message` above the screen until the next navigation."""
        self._warning_label.text = message
        self._set_widget_attached(self._banner, True, index=len(self.children) - 1)

    def close_dialogs(self) -> None:
        for widget in list(Window.children):
            if hasattr(widget, "dismiss"):
                widget.dismiss(animation=False)

    def go_back(self) -> bool:
        if self._on_back is None:
            return False
        self._on_back()
        return True

    def _set_widget_attached(self, widget: Widget, is_attached: bool, index: int = 0) -> None:
        if is_attached and not widget.parent:
            self.add_widget(widget, index)
        elif widget.parent and not is_attached:
            self.remove_widget(widget)
