"""Define the color theme and load the kv rules that use it."""

from dataclasses import dataclass
from pathlib import Path

from kivy.factory import Factory
from kivy.lang import Builder, global_idmap

Rgba = tuple[float, float, float, float]


@dataclass
class Theme:
    """Color palette, to be modified before any widget is created.

    Each text color has a contrast ratio of at least 4.5:1 against its background.
    """

    ink: Rgba = (0.1, 0.14, 0.16, 1)
    muted: Rgba = (0.33, 0.38, 0.41, 1)
    paper: Rgba = (0.965, 0.972, 0.968, 1)
    surface: Rgba = (1, 1, 1, 1)
    line: Rgba = (0.76, 0.8, 0.81, 1)
    primary: Rgba = (0.04, 0.38, 0.43, 1)
    primary_tint: Rgba = (0.86, 0.925, 0.93, 1)
    danger: Rgba = (0.69, 0.11, 0.11, 1)
    warning: Rgba = (0.58, 0.27, 0, 1)
    warning_tint: Rgba = (1, 0.92, 0.8, 1)
    good: Rgba = (0.09, 0.41, 0.22, 1)
    good_tint: Rgba = (0.87, 0.95, 0.88, 1)
    imagined: Rgba = (0.36, 0.24, 0.58, 1)
    imagined_tint: Rgba = (0.94, 0.92, 0.98, 1)
    clear: Rgba = (0, 0, 0, 0)


theme = Theme()


def register_kit_widget[WidgetClass: type](widget_class: WidgetClass) -> WidgetClass:
    """Register `widget_class` in kv with the prefix `Kit`, so that `Card` becomes `KitCard`.

    kv rules match by class name only, and an app may define its own `Card`.
    """
    if Factory.classes[widget_class.__name__]["cls"] is widget_class:
        Factory.unregister(widget_class.__name__)
    widget_class.__name__ = f"Kit{widget_class.__name__}"
    Factory.register(widget_class.__name__, cls=widget_class)
    return widget_class


global_idmap["kit_theme"] = theme
Builder.load_file(str(Path(__file__).with_name("style.kv")))
