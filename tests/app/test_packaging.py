import ast
import compileall
import configparser
import os
import re
import shutil
import subprocess
import sys
from importlib.machinery import EXTENSION_SUFFIXES
from pathlib import Path
from xml.etree import ElementTree

import polib
import pytest

import pocketcare
from android import gather, manifest_hook
from demo_app.config import read_programme
from demo_app.i18n import LANGUAGES, LOCALES
from pocketcare_export.cli import main as export

ROOT = Path(__file__).parents[2]


@pytest.mark.parametrize("language", sorted(LANGUAGES.keys() - {"en"}))
def test_app_catalogue_matches_source_messages_and_placeholders(language):
    nodes = (
        node
        for path in (ROOT / "demo_app").rglob("*.py")
        for node in ast.walk(ast.parse(path.read_bytes()))
    )
    source_messages = {
        node.args[0].value
        for node in nodes
        if isinstance(node, ast.Call) and getattr(node.func, "id", "") == "_"
    }
    catalogue = polib.pofile(str(LOCALES / f"{language}.po"))
    assert {entry.msgid for entry in catalogue if entry.msgstr} == source_messages
    for entry in catalogue:
        assert sorted(re.findall(r"{\w+}", entry.msgstr)) == sorted(
            re.findall(r"{\w+}", entry.msgid)
        )


@pytest.fixture
def programme_path(tmp_path, trees_path):
    """Return the settings file of a programme directory that also contains private keys."""
    directory = tmp_path / "programme"
    (directory / "fonts").mkdir(parents=True)
    (directory / "fonts" / "SansDevanagari.ttf").write_bytes(b"a font")
    (directory / "patients.csv").write_text("name")
    shutil.copy(trees_path, directory / "heart.pcare")
    export(["keygen", str(directory / "ours")])
    export(["keygen", str(directory / "other")])
    export(["keygen", str(directory / "journal"), "--purpose", "journal"])
    export(
        ["sign", str(directory / "heart.pcare"), "--key", str(directory / "ours.key"), "--anyway"]
    )
    settings_path = directory / "clinics.toml"
    settings_path.write_text('trusted_keys = ["ours.pub"]\njournal_key = "journal.pub"\n')
    return settings_path


def list_relative_files(directory):
    paths = (path.relative_to(directory) for path in directory.rglob("*") if path.is_file())
    return {path.as_posix() for path in paths if "__pycache__" not in path.parts}


def test_package_contains_app_kit_and_programme_without_private_keys(programme_path, tmp_path):
    programme_path.write_text(programme_path.read_text() + 'fonts = ["fonts/SansDevanagari.ttf"]')
    app_directory = tmp_path / "out" / "app"
    gather.stage_app(programme_path, app_directory.parent)
    assert list_relative_files(app_directory / "programme") == {
        "programme.toml",
        "ours.pub",
        "journal.pub",
        "heart.pcare",
        "fonts/SansDevanagari.ttf",
    }
    packaged_programme = read_programme(app_directory / "programme" / "programme.toml")
    assert packaged_programme.trusted_keys == read_programme(programme_path).trusted_keys
    for package in ("demo_app", "sdk/pocketcare_kivy"):
        assert list_relative_files(app_directory / Path(package).name) == list_relative_files(
            ROOT / package
        )
    assert {".kv", ".po"} <= {
        Path(name).suffix for name in list_relative_files(app_directory / "pocketcare_kivy")
    }


def test_sdk_is_staged_as_recipe_source_without_host_binaries(programme_path, tmp_path):
    output_directory = tmp_path / "out"
    gather.stage_app(programme_path, output_directory)
    names = list_relative_files(output_directory / "recipes/pocketcare/src")
    assert {"setup.py", "pyproject.toml", "sdk/pocketcare/core/trees.pxd"} <= names
    assert not [name for name in names if name.endswith((".so", ".pyd"))]
    assert not (output_directory / "app/pocketcare").exists()
    spec = configparser.ConfigParser()
    spec.read(output_directory / "buildozer.spec")
    assert "pocketcare" in spec["app"]["requirements"].split(",")


def test_staging_removes_stale_sdk_and_keeps_compiled_recipes(programme_path, tmp_path):
    build_directory = tmp_path / "out/.buildozer/android/platform/build-arm64-v8a"
    stale_paths = [
        build_directory / "dists/pocketcare",
        tmp_path / "out/recipes/pocketcare/src/old",
    ]
    for path in (*stale_paths, build_directory / "build"):
        path.mkdir(parents=True)
    gather.stage_app(programme_path, tmp_path / "out")
    assert not any(path.exists() for path in stale_paths)
    assert (build_directory / "build").exists()


@pytest.mark.parametrize(
    ("settings", "expected_message"),
    [
        ("patient_list = true", "no trusted_keys"),
        ('trusted_keys = ["ours.pub"]', "give a journal_key"),
        ("trusted_keys = []", "no trusted_keys"),
        ('trusted_keys = ["ours.pub", "ours.key"]', "must name a signing-public key"),
        ('trusted_keys = ["ours.pub"]\njournal_key = "journal.key"', "a journal-public key"),
        ('trusted_keys = ["other.pub"]', "phones would refuse heart.pcare"),
        ('trusted_keys = ["../programme/ours.pub"]', "must be beside"),
        ('trusted_keys = ["ours.pub"]\nfonts = ["absent.ttf"]', "there is no file"),
    ],
)
def test_packaging_rejects_invalid_settings_and_removes_output(
    programme_path, tmp_path, settings, expected_message, monkeypatch
):
    output_directory = tmp_path / "out"
    gather.stage_app(programme_path, output_directory)
    programme_path.write_text(settings)
    monkeypatch.setattr(sys, "argv", ["gather", str(programme_path), str(output_directory)])
    with pytest.raises(SystemExit, match=expected_message):
        gather.main()
    assert not (output_directory / "app").exists()


def test_packaging_rejects_unrelated_existing_output_directory(programme_path, tmp_path):
    (tmp_path / "app").mkdir()
    with pytest.raises(ValueError, match="in the way"):
        gather.stage_app(programme_path, tmp_path)


STARTUP_SCRIPT = """
import runpy, sys
import demo_app, fake_phone, pocketcare
from pathlib import Path
from kivy.app import App
from kivy.clock import Clock

sys.modules.update(fake_phone.create_fake_modules())
sys.modules.update(dict.fromkeys(["requests", "chardet", "PIL", "onnxruntime", "pocketcare_export"]))
fake_phone.PythonActivity.mActivity = fake_phone.Activity(Path("../cache").resolve())

def stop_when_ready(_seconds):
    app = App.get_running_app()
    if installed := pocketcare.Library(app.data_directory).models():
        app.dispatch("on_pause")
        app.dispatch("on_resume")
        print([model.name for model in installed])
        print(*(sys.modules[name].__file__ for name in ("pocketcare", "pocketcare_kivy", "demo_app")))
        app.stop()

Clock.schedule_interval(stop_when_ready, 0.1)
runpy.run_path("main.pyc", run_name="__main__")
"""


@pytest.mark.skipif(not os.environ.get("DISPLAY"), reason="needs a display")
def test_package_starts_from_bytecode_on_fake_android(programme_path, tmp_path):
    app_directory = tmp_path / "out" / "app"
    gather.stage_app(programme_path, app_directory.parent)
    shutil.copy(Path(__file__).with_name("fake_phone.py"), app_directory)
    # Install the SDK as its recipe does, with this machine's binaries and no ABI suffix.
    sdk_directory = app_directory / "pocketcare"
    shutil.copytree(tmp_path / "out/recipes/pocketcare/src/sdk/pocketcare", sdk_directory)
    for path in Path(pocketcare.__file__).with_name("core").glob(f"*{EXTENSION_SUFFIXES[0]}"):
        shutil.copy(path, sdk_directory / "core" / f"{path.name.partition('.')[0]}.so")
    # Keep only optimized bytecode, as python-for-android does.
    assert compileall.compile_dir(app_directory, quiet=1, legacy=True, optimize=2)
    for source in app_directory.rglob("*.py"):
        source.unlink()
    environment = {
        "XDG_CONFIG_HOME": str(tmp_path),
        "KIVY_HOME": str(tmp_path),
        "PYTHONPATH": str(app_directory),
    }
    process = subprocess.run(
        [sys.executable, "-c", STARTUP_SCRIPT],
        cwd=app_directory,
        env=os.environ | environment,
        capture_output=True,
        text=True,
        timeout=120,
    )
    assert process.returncode == 0, process.stderr
    assert "['simulated-patients']" in process.stdout
    assert process.stdout.count("__init__.pyc") == 3


def test_apk_has_no_network_permission_and_disables_backup():
    spec = configparser.ConfigParser()
    spec.read(ROOT / "android" / "buildozer.spec")
    assert spec["app"]["android.permissions"].split(",") == [
        "android.permission.ACCESS_FINE_LOCATION",
        "android.permission.ACCESS_COARSE_LOCATION",
    ]
    assert not spec["app"].getboolean("android.allow_backup")


def test_manifest_exposes_only_outbox_to_other_apps(tmp_path, monkeypatch):
    manifest = tmp_path / "src" / "main" / "AndroidManifest.xml"
    manifest.parent.mkdir(parents=True)
    manifest.write_text("<manifest><application/></manifest>")
    monkeypatch.chdir(tmp_path)
    manifest_hook.before_apk_assemble(None)
    text = manifest.read_text()
    assert 'android:authorities="${applicationId}.outbox" android:exported="false"' in text
    extraction_rules, shared_paths = (
        ElementTree.parse(ROOT / "android" / "res" / f"{name}.xml").getroot()
        for name in re.findall(r'"@(xml/\w+)"', text)
    )
    assert [(path.tag, path.get("path")) for path in shared_paths] == [("cache-path", "outbox/")]
    assert extraction_rules.find("device-transfer/exclude[@domain='file']").get("path") == "."
