"""Per-script custom fonts. Each renders only its script, since many lack Latin glyphs."""

import re
from collections.abc import Iterable, Iterator
from itertools import groupby
from pathlib import Path
from typing import Any, NamedTuple

from kivy.core.text import Label as CoreLabel


class _Script(NamedTuple):
    name: str
    character_ranges: str


_DANDAS = "\u0964\u0965"
_JOINERS = "\u200c\u200d"
# Keyed by ISO 15924 code. Right-to-left scripts are omitted: Kivy renders their 160 as 061.
SCRIPTS = {
    "Beng": _Script("Bengali", "\u0980-\u09ff" + _DANDAS),
    "Deva": _Script("Devanagari", "\u0900-\u097f\ua8e0-\ua8ff"),
    "Ethi": _Script("Ethiopic", "\u1200-\u139f\u2d80-\u2ddf\uab00-\uab2f"),
    "Gujr": _Script("Gujarati", "\u0a80-\u0aff" + _DANDAS),
    "Guru": _Script("Gurmukhi", "\u0a00-\u0a7f" + _DANDAS),
    "Khmr": _Script("Khmer", "\u1780-\u17ff"),
    "Knda": _Script("Kannada", "\u0c80-\u0cff"),
    "Laoo": _Script("Lao", "\u0e80-\u0eff"),
    "Mlym": _Script("Malayalam", "\u0d00-\u0d7f"),
    "Mymr": _Script("Myanmar", "\u1000-\u109f"),
    "Orya": _Script("Oriya", "\u0b00-\u0b7f" + _DANDAS),
    "Sinh": _Script("Sinhala", "\u0d80-\u0dff"),
    "Taml": _Script("Tamil", "\u0b80-\u0bff"),
    "Telu": _Script("Telugu", "\u0c00-\u0c7f"),
    "Thai": _Script("Thai", "\u0e00-\u0e7f"),
}
_LATIN = "Latn"


class _Font(NamedTuple):
    regular: str
    bold: str


_fonts: dict[str, _Font] = {}


def use_font(path: str | Path, script: str = _LATIN, bold: str | Path | None = None) -> None:
    """Register the font at `path` for `script`, before creating any widget.

    The "Latn" font is the fallback for scripts without their own.
    """
    if script != _LATIN and script not in SCRIPTS:
        raise _make_input_error(
            f"unknown script {script!r}: expected one of Latn, {', '.join(SCRIPTS)}"
        )
    font = _Font(str(path), str(bold or path))
    for file in font:
        try:
            CoreLabel(font_name=file).get_extents("0")
        except (OSError, ValueError) as error:
            raise _make_input_error(f"{file} cannot be read as a font") from error
    _fonts[script] = font


def use_fonts(source: str | Path | Iterable[str | Path]) -> None:
    """Register the fonts in `source`, a directory or a list of paths.

    Each file's script and weight are inferred from its name.
    """
    if isinstance(source, str | Path):
        source = sorted(Path(source).glob("*.[ot]tf"))
    codes_by_name = {script.name: code for code, script in SCRIPTS.items()} | {"Latin": _LATIN}
    paths_by_script: dict[str, dict[bool, Path]] = {}
    for path in map(Path, source):
        stem = path.stem.casefold()
        code = next(
            (codes_by_name[name] for name in codes_by_name if name.casefold() in stem), None
        )
        if code is None:
            raise _make_input_error(
                f"{path.name} needs its script in its name: one of {', '.join(codes_by_name)}"
            )
        paths_by_script.setdefault(code, {})["bold" in stem] = path
    for code, paths_by_weight in paths_by_script.items():
        use_font(
            paths_by_weight.get(False) or paths_by_weight[True], code, paths_by_weight.get(True)
        )


def _make_input_error(message: str) -> Exception:
    # Import lazily, so that an app can draw its first screen before the SDK is loaded.
    from pocketcare import InputError, Problem

    return InputError([Problem(None, "argument", message)])


def create_core_label(text: str, **label_options: Any) -> Any:
    """Create a core label for `text`, without markup parsing."""
    return (_MultiScriptLabel if needs_custom_font(text) else CoreLabel)(text=text, **label_options)


def needs_custom_font(text: str) -> bool:
    return bool(_fonts) and any(script in _fonts for script, _run in _split_script_runs(text))


def _split_script_runs(text: str) -> Iterator[tuple[str, str]]:
    """Yield (script, run) for each maximal substring of `text` that uses one font."""
    patterns = [
        f"(?P<{script}>[{SCRIPTS[script].character_ranges}][{SCRIPTS[script].character_ranges}{_JOINERS}]*)"
        for script in _fonts
        if script != _LATIN
    ]
    matches = re.finditer("|".join([*patterns, f"(?P<{_LATIN}>.)"]), text, re.DOTALL)
    for script, run in groupby(matches, lambda match: str(match.lastgroup)):
        yield script, "".join(match[0] for match in run)


class _MultiScriptLabel(CoreLabel):
    """Measure and render each script run in its own font, on a shared baseline."""

    def __init__(self, **label_options: Any) -> None:
        super().__init__(**label_options)
        scripts = {_LATIN} | {script for script, _run in _split_script_runs(self.text)}
        self._labels_by_script = {script: self._create_script_label(script) for script in scripts}
        self._ascent = max(
            script_label.get_ascent() for script_label in self._labels_by_script.values()
        )
        descent = max(
            abs(script_label.get_descent()) for script_label in self._labels_by_script.values()
        )
        self._line_height = self._ascent + descent

    def _create_script_label(self, script_code: str) -> Any:
        label_options = {key: self.options[key] for key in ("font_size", "font_name", "bold")}
        if font := _fonts.get(script_code):
            label_options["font_name"] = font.bold if label_options["bold"] else font.regular
        return CoreLabel(font_script_name=script_code, **label_options)

    def get_extents(self, text: str) -> tuple[int, int]:
        widths = (
            self._labels_by_script[script].get_extents(run)[0]
            for script, run in _split_script_runs(text)
        )
        return sum(widths), self._line_height

    def _render_text(self, text: str, x: int, y: int) -> None:
        for script, run in _split_script_runs(text):
            script_label = self._labels_by_script[script]
            self._surface.render(script_label, run, x, y + self._ascent - script_label.get_ascent())
            x += script_label.get_extents(run)[0]
