"""Test text shaping, with Pillow's raqm layout engine as the reference implementation."""

from pathlib import Path

import numpy as np
import pytest
from PIL import Image, ImageDraw, ImageFont, features

import pocketcare_kivy as kit
from kit.driver import WidgetDriver  # noqa: F401  (it skips without a display)
from pocketcare import InputError

NOTO_DIRECTORY = Path("/usr/share/fonts/truetype/noto")
SAMPLE_WORDS = {"Devanagari": "स्थिति", "Bengali": "রক্তক্ষরণের", "Ethiopic": "ግፊት"}
FONT_SIZE = 48


@pytest.fixture
def empty_font_registry(monkeypatch):
    from pocketcare_kivy.widgets import fonts

    monkeypatch.setattr(fonts, "_fonts", {})


@pytest.fixture
def noto_font_paths(empty_font_registry):
    font_paths = {
        script: NOTO_DIRECTORY / f"NotoSans{script}-Regular.ttf" for script in SAMPLE_WORDS
    }
    if not all(path.exists() for path in font_paths.values()):
        pytest.skip("these need Debian's fonts-noto-core")
    kit.use_fonts(font_paths.values())
    return font_paths


def crop_to_content(image):
    return image.crop(image.point(lambda intensity: 255 * (intensity > 127)).getbbox())


def extract_alpha_mask(texture):
    texture.bind()
    return crop_to_content(Image.frombytes("RGBA", texture.size, texture.pixels).getchannel("A"))


def render_with_kit(put_up, text):
    label = kit.Text(text, font_size=FONT_SIZE)
    put_up(kit.Page(label), size=(360, 640))
    return extract_alpha_mask(label._text_rectangle.texture)


def compute_intersection_over_union(first_image, second_image):
    if (
        abs(first_image.width - second_image.width) > 3
        or abs(first_image.height - second_image.height) > 3
    ):
        return 0
    first_mask = np.array(first_image) > 127
    second_mask = np.array(second_image.resize(first_image.size)) > 127
    return (first_mask & second_mask).sum() / (first_mask | second_mask).sum()


def render_with_pillow(path, word, engine):
    image = Image.new("L", (500, 150))
    font = ImageFont.truetype(path, FONT_SIZE, layout_engine=engine)
    ImageDraw.Draw(image).text((20, 20), word, 255, font)
    return crop_to_content(image)


@pytest.mark.skipif(not features.check("raqm"), reason="this Pillow cannot shape text")
@pytest.mark.parametrize("script", SAMPLE_WORDS)
def test_text_and_entry_shaping_matches_raqm(driver_factory, noto_font_paths, script):
    word = SAMPLE_WORDS[script]
    path = noto_font_paths[script]
    expected_image = render_with_pillow(path, word, ImageFont.Layout.RAQM)
    assert (
        compute_intersection_over_union(render_with_kit(driver_factory, word), expected_image) > 0.7
    )
    entry = kit.Entry(text=word, font_size=FONT_SIZE)
    driver_factory(entry, size=(360, 640))
    assert (
        compute_intersection_over_union(extract_alpha_mask(entry._lines_labels[0]), expected_image)
        > 0.7
    )
    if script != "Ethiopic":
        assert (
            compute_intersection_over_union(
                render_with_pillow(path, word, ImageFont.Layout.BASIC), expected_image
            )
            < 0.5
        )


def test_digits_use_fallback_font_in_mixed_script_text(driver_factory, noto_font_paths):
    digits_image = render_with_kit(driver_factory, "160")
    mixed_image = render_with_kit(driver_factory, "ግፊት 160")
    suffix_image = crop_to_content(
        mixed_image.crop((mixed_image.width - digits_image.width, 0, *mixed_image.size))
    )
    assert compute_intersection_over_union(suffix_image, digits_image) > 0.9


@pytest.mark.parametrize(
    ("name", "message"), [("Devanagari.ttf", "cannot be read"), ("Arabic.ttf", "its script")]
)
def test_use_fonts_rejects_unreadable_or_unsupported_font(
    empty_font_registry, tmp_path, name, message
):
    (tmp_path / name).write_text("not a font")
    with pytest.raises(InputError, match=message):
        kit.use_fonts(tmp_path)
