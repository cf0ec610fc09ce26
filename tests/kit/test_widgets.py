import ast
import re
import subprocess
import sys
from functools import partial
from pathlib import Path

import polib
import pytest

import pocketcare_kivy as kit
from kit.driver import WidgetDriver  # noqa: F401  (it skips without a display)
from pocketcare_kivy.i18n import LOCALES
from support.clinical_rules import HIGH_RISK_ROW
from support.factories import read_doc_examples

KIT_DIRECTORY = Path(kit.__file__).parent


@pytest.fixture
def large_font_scale():
    from kivy.metrics import Metrics

    Metrics.fontscale = 1.3
    yield
    Metrics.fontscale = 1


def assert_layout_fits(driver):
    for label in driver.find_widgets(kit.Text):
        (x, y) = label._text_rectangle.pos
        (width, height) = label._text_rectangle.size
        if label.text:
            assert label.x - 1 <= x <= label.right - width + 1, label.text
            assert label.y - 1 <= y <= label.top - height + 1, label.text
            if isinstance(label, kit.Action):
                assert y + height / 2 == pytest.approx(label.center_y, abs=1), label.text
            assert -1 <= label.to_window(label.x, 0)[0] <= driver.root.width - label.width + 1
            rendered_text = " ".join(
                word.text for line in label._label._cached_lines for word in line.words
            )
            assert rendered_text.split() == label.text.split(), (
                "rendered words differ from label.text"
            )
    for button in driver.find_widgets(kit.Action):
        assert min(button.size) >= 48
        assert driver.find_parent_page(button) or driver.is_visible(button)


@pytest.mark.parametrize(
    ("language", "size"), [("en", (320, 480)), ("fr", (360, 640)), ("ru", (320, 480))]
)
def test_layout_fits_at_130_percent_font_scale(
    large_font_scale, driver_factory, model_with_rules, language, size
):
    kit.set_language(language)
    form = kit.FormView(model_with_rules)
    result = kit.RiskView(model_with_rules, change=list, finish=list)
    driver = driver_factory(kit.Switcher(form), size=size)
    assert form.next_button.font_size == pytest.approx(16 * 1.3)
    form.start(answers=HIGH_RISK_ROW | {"systolic": 200, "diastolic": "x"})
    form.submit_page()
    driver.wait_until_idle()
    assert_layout_fits(driver)
    result.show(HIGH_RISK_ROW)
    driver.root.show(result)
    driver.wait_until_idle()
    driver.tap_widget(result.what_if_fold.header)
    assert_layout_fits(driver)


def test_text_does_not_parse_markup(driver_factory):
    markup_label = kit.Text("[b]x[/b] &bl;[size=90]")
    plain_label = kit.Text("x [")
    driver_factory(kit.Page(markup_label, plain_label))
    assert markup_label.height == plain_label.height
    assert markup_label._text_rectangle.size[0] > 5 * plain_label._text_rectangle.size[0]


def test_page_culls_hidden_children_and_preserves_scroll_offset(driver_factory):
    lines = [kit.Text(f"line {number}") for number in range(60)]
    page = kit.Page(*lines)
    driver = driver_factory(page)
    page.scroll_into_view(lines[40])
    driver.wait_until_idle()
    rendered_lines = [line for line in lines if line.canvas in page.content.canvas.children]
    assert set(filter(driver.is_visible, lines)) <= set(rendered_lines)
    assert lines[40] in rendered_lines
    assert lines[0] not in rendered_lines
    initial_position = lines[40].to_window(*lines[40].pos)
    lines[50].text = "much longer " * 50
    driver.wait_until_idle()
    assert lines[40].to_window(*lines[40].pos) == pytest.approx(initial_position, abs=1)


def test_confirm_runs_action_only_on_yes(driver_factory):
    from kivy.core.window import Window

    driver = driver_factory(kit.Page())
    confirmed_answers = []
    for answer in ("no", "back", "yes"):
        dialog = kit.confirm(
            "Erase Amina? " * 80, "Erase", partial(confirmed_answers.append, answer)
        )
        driver.wait_until_idle()
        assert 0 <= dialog.yes_button.y < dialog.top <= Window.height
        if answer == "back":
            Window.dispatch("on_keyboard", 27, 0, None, [])
            driver.wait_until_idle(until=lambda: dialog.parent is None)  # noqa: B023
        else:
            driver.tap_widget(getattr(dialog, f"{answer}_button"))
    assert (confirmed_answers, dialog.parent) == (["yes"], None)


def test_kv_rules_restyle_kit_widgets_without_matching_app_classes():
    from kivy.lang import Builder
    from kivy.uix.widget import Widget

    heading_class = kit.Heading
    Builder.load_string(
        dict(read_doc_examples("today", "docs/embedding.md"))["kv"], filename="app.kv"
    )
    try:
        assert (heading_class("x").font_size, tuple(heading_class("x").color)) == (
            24,
            kit.theme.primary,
        )
    finally:
        Builder.unload_file("app.kv")
    assert not Builder.match(type("Card", (Widget,), {})())


def test_theme_text_colors_meet_minimum_contrast_ratio():
    def compute_offset_luminance(color_name):
        rgb = getattr(kit.theme, color_name)[:3]
        linear_rgb = [c / 12.92 if c <= 0.04045 else ((c + 0.055) / 1.055) ** 2.4 for c in rgb]
        return 0.2126 * linear_rgb[0] + 0.7152 * linear_rgb[1] + 0.0722 * linear_rgb[2] + 0.05

    for foreground in ("ink", "muted", "primary", "danger", "warning", "good", "imagined"):
        for background in ("paper", "surface", f"{foreground}_tint"):
            if hasattr(kit.theme, background):
                assert (
                    compute_offset_luminance(background) / compute_offset_luminance(foreground)
                    >= 4.5
                ), (foreground, background)


def test_basic_widgets_import_neither_numpy_nor_text_input():
    program = (
        "import sys; from pocketcare_kivy import AppBar, Item, Page, use_fonts, worker, translate;"
        "AppBar('x'); sys.exit(bool({'numpy', 'polib', 'kivy.uix.textinput'} & set(sys.modules)))"
    )
    subprocess.run(
        [sys.executable, "-c", program], check=True, cwd=KIT_DIRECTORY.parent, capture_output=True
    )


@pytest.mark.parametrize("language", sorted(kit.LANGUAGES.keys() - {"en"}))
def test_kit_catalogue_matches_source_messages_and_placeholders(language):
    nodes = (
        node
        for path in KIT_DIRECTORY.rglob("*.py")
        for node in ast.walk(ast.parse(path.read_bytes()))
    )
    calls = (node for node in nodes if isinstance(node, ast.Call))
    source_messages = {call.args[0].value for call in calls if getattr(call.func, "id", "") == "_"}
    catalogue = polib.pofile(str(LOCALES / f"{language}.po")).translated_entries()
    assert {entry.msgid for entry in catalogue} == source_messages
    for entry in catalogue:
        assert set(re.findall(r"{\w+}", entry.msgstr)) == set(re.findall(r"{\w+}", entry.msgid))


def test_custom_catalogue_overrides_messages_and_falls_back_on_invalid_placeholder(
    driver_factory, model_with_rules, tmp_path
):
    (tmp_path / "fr-CD.po").write_text(
        'msgid "Next"\nmsgstr "Apres"\n\nmsgid "Page {page} of {pages}"\nmsgstr "Page {pgae}"\n'
    )
    kit.set_language("fr-CD", tmp_path)
    text = driver_factory(kit.FormView(model_with_rules)).screen_text
    assert all(
        expected_text in text for expected_text in ("Apres", "Page 1 of 2", "Tension", "facultatif")
    )


def test_manual_documents_every_public_name():
    manual = (KIT_DIRECTORY.parents[1] / "docs" / "embedding.md").read_text(encoding="utf-8")
    assert not [name for name in kit.__all__ if not re.search(rf"`{name}[`(.]", manual)]
