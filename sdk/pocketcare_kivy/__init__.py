"""Kivy views for a PocketCare model, and their component widgets."""

from typing import TYPE_CHECKING

from pocketcare.utils.lazy import export_lazily

from . import _startup

if TYPE_CHECKING:
    from .i18n import LANGUAGES, capital, in_100, language_for, set_language, translate
    from .views.form.form import FormView
    from .views.plan import PlanView
    from .views.result.advice import AdviceView
    from .views.result.risk import RiskView
    from .widgets.bars import AppBar, TabBar
    from .widgets.buttons import Action, Choice, Fold, Item
    from .widgets.dialog import confirm
    from .widgets.entry import Entry
    from .widgets.fonts import use_font, use_fonts
    from .widgets.layout import Card, Column, Pool, Row, Switcher
    from .widgets.level import Level, level_name
    from .widgets.pages import Page, Screen
    from .widgets.style import theme
    from .widgets.text import Alert, Heading, Note, Text
    from .worker_thread import worker
else:
    __all__, __getattr__, __dir__ = export_lazily(
        __name__,
        {
            "i18n": ["LANGUAGES", "capital", "in_100", "language_for", "set_language", "translate"],
            "views.form.form": ["FormView"],
            "views.plan": ["PlanView"],
            "views.result.advice": ["AdviceView"],
            "views.result.risk": ["RiskView"],
            "widgets.bars": ["AppBar", "TabBar"],
            "widgets.buttons": ["Action", "Choice", "Fold", "Item"],
            "widgets.dialog": ["confirm"],
            "widgets.entry": ["Entry"],
            "widgets.fonts": ["use_font", "use_fonts"],
            "widgets.layout": ["Card", "Column", "Pool", "Row", "Switcher"],
            "widgets.level": ["Level", "level_name"],
            "widgets.pages": ["Page", "Screen"],
            "widgets.style": ["theme"],
            "widgets.text": ["Alert", "Heading", "Note", "Text"],
            "worker_thread": ["worker"],
        },
    )
