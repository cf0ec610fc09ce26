"""Desktop file chooser dialog. Like a system picker, it ignores the app's language."""

from collections.abc import Callable
from pathlib import Path

from kivy.uix.boxlayout import BoxLayout
from kivy.uix.button import Button
from kivy.uix.filechooser import FileChooserListView
from kivy.uix.label import Label
from kivy.uix.modalview import ModalView

from .interface import ErrorCallback, SystemCallError, is_bundle_name, schedule_callback


class FileChooserDialog(ModalView):
    def __init__(
        self,
        initial_directory: Path,
        is_directory_mode: bool,
        on_done: Callable[[Path], object],
        on_error: ErrorCallback,
    ) -> None:
        super().__init__()
        self._is_directory_mode = is_directory_mode
        self._on_done = on_done
        self._on_error = on_error
        self._selected_path: Path | None = None
        self.file_list = FileChooserListView(
            path=str(initial_directory),
            filters=[lambda _directory, name: is_bundle_name(Path(name).name)],
        )
        path_label = Label(
            text=str(initial_directory), size_hint_y=None, height="40dp", shorten=True
        )
        path_label.bind(size=path_label.setter("text_size"))
        self.file_list.bind(path=path_label.setter("text"))
        self.cancel_button = Button(text="Cancel", on_release=lambda _button: self.dismiss())
        self.accept_button = Button(text="OK", on_release=lambda _button: self._accept_selection())
        buttons = BoxLayout(size_hint_y=None, height="48dp", spacing="8dp")
        column = BoxLayout(orientation="vertical", padding="8dp")
        for button in (self.cancel_button, self.accept_button):
            buttons.add_widget(button)
        for widget in (path_label, self.file_list, buttons):
            column.add_widget(widget)
        self.add_widget(column)

    def _accept_selection(self) -> None:
        selection = [self.file_list.path] if self._is_directory_mode else self.file_list.selection
        if selection:
            self._selected_path = Path(selection[0])
            self.dismiss()

    def dismiss(self, *_args: object, **_options: object) -> None:
        # Disable the animation, during which a second click could submit again.
        super().dismiss(animation=False)

    def on_dismiss(self) -> None:
        if self._selected_path:
            schedule_callback(self._on_done, self._selected_path)
        else:
            schedule_callback(self._on_error, SystemCallError("cancelled", "nothing was chosen"))
