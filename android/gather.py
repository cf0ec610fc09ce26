"""Validate a programme and stage its APK's files.

Usage: python -m android.gather PROGRAMME.toml DIRECTORY
"""

import argparse
import shutil
import tomllib
from pathlib import Path

import pocketcare
from demo_app.config import ProgrammeError, read_programme
from pocketcare.bundle.keys import parse_key

ANDROID_DIRECTORY = Path(__file__).parent
ROOT = ANDROID_DIRECTORY.parent
PACKAGES = (ROOT / "demo_app", ROOT / "sdk" / "pocketcare_kivy")
# What recipes/pocketcare needs to build the SDK's wheel.
SDK_SOURCES = ("sdk/pocketcare", "setup.py", "pyproject.toml", "README.md", "LICENSE")
BUILD_FILES = ("buildozer.spec", "manifest_hook.py", "recipes", "res")
PATH_SETTINGS = ("trusted_keys", "journal_key", "catalogues", "fonts")


def stage_app(settings_path: Path, output_directory: Path) -> list[Path]:
    """Copy the app into `output_directory` and return the programme's file paths.

    Buildozer's downloads in `output_directory` are preserved between runs.
    """
    # Delete first, so that a validation error does not leave another programme's app buildable.
    app_directory = output_directory / "app"
    if (output_directory / "buildozer.spec").exists() and app_directory.exists():
        shutil.rmtree(app_directory)
    if app_directory.exists():
        raise ProgrammeError(f"{app_directory} was not made by this command, and is in the way")
    files = list_programme_files(settings_path)
    for name in BUILD_FILES:
        _copy_path(ANDROID_DIRECTORY / name, output_directory / name)
    _stage_sdk(output_directory)
    project = tomllib.loads((ROOT / "pyproject.toml").read_text(encoding="utf-8"))["project"]
    (output_directory / "version.txt").write_text(project["version"])
    for package in PACKAGES:
        _copy_path(package, app_directory / package.name)
    for name in files:
        _copy_path(settings_path.parent / name, app_directory / "programme" / name)
    _copy_path(settings_path, app_directory / "programme" / "programme.toml")
    # Copy the entry point last: an incomplete directory cannot be built without it.
    _copy_path(ANDROID_DIRECTORY / "main.py", app_directory / "main.py")
    return files


def _stage_sdk(output_directory: Path) -> None:
    source_directory = output_directory / "recipes" / "pocketcare" / "src"
    # python-for-android reuses a distribution with the same recipe names, and so its old SDK.
    distributions = output_directory.glob(".buildozer/android/platform/build-*/dists")
    for directory in (source_directory, *distributions):
        if directory.exists():
            shutil.rmtree(directory)
    for name in SDK_SOURCES:
        _copy_path(ROOT / name, source_directory / name)


def list_programme_files(settings_path: Path) -> list[Path]:
    """Return the files that `settings_path` references and the bundles in its directory.

    A secret key in the same directory is never included.
    """
    programme = read_programme(settings_path)
    if not programme.trusted_keys:
        raise ProgrammeError(
            f"{settings_path} has no trusted_keys, so the app would install anybody's model. "
            "Run `pocketcare-export setup DIRECTORY`, which makes the keys and the settings"
        )
    keys = [("trusted_keys", "signing-public", key) for key in programme.trusted_keys]
    if programme.journal_key is not None:
        keys.append(("journal_key", "journal-public", programme.journal_key))
    for setting, kind, key in keys:
        _validate_public_key(setting, kind, key)
    bundles = sorted(settings_path.parent.glob("[!.]*.pcare"))
    for bundle in bundles:
        try:
            if pocketcare.load(bundle, "numpy", programme.trusted_keys).is_stopped:
                raise pocketcare.BundleError('its verdict is "stop"')
        except pocketcare.PocketCareError as error:
            raise ProgrammeError(f"phones would refuse {bundle.name}: {error}") from error
    referenced_files = _list_referenced_files(settings_path)
    programme.validate_keys()
    return [*referenced_files, *(Path(bundle.name) for bundle in bundles)]


def _validate_public_key(setting: str, kind: str, key: bytes) -> None:
    # The SDK also accepts unlabeled keys. Only the label distinguishes public from secret keys.
    if not key.strip().startswith(f"pocketcare-{kind}:".encode()):
        raise ProgrammeError(f"{setting} must name a {kind} key: the .pub file that keygen writes")
    parse_key(key, kind)


def _list_referenced_files(settings_path: Path) -> list[Path]:
    settings = tomllib.loads(settings_path.read_text(encoding="utf-8-sig"))
    values = (settings.get(setting, []) for setting in PATH_SETTINGS)
    paths = [
        Path(path) for value in values for path in ([value] if isinstance(value, str) else value)
    ]
    for path in paths:
        # Buildozer silently skips paths that start with a dot.
        if path.is_absolute() or any(part.startswith(".") for part in path.parts):
            raise ProgrammeError(
                f"{path} must be beside {settings_path.name} or below, and not hidden"
            )
    return paths


def _copy_path(source: Path, target: Path) -> None:
    target.parent.mkdir(parents=True, exist_ok=True)
    if source.is_dir():
        ignore = shutil.ignore_patterns("__pycache__", ".*", "avx2", "*.so", "*.pyd")
        shutil.copytree(source, target, ignore=ignore, dirs_exist_ok=True)
    else:
        shutil.copyfile(source, target)


def main() -> None:
    parser = argparse.ArgumentParser("python -m android.gather", description=__doc__)
    parser.add_argument("programme", type=Path, help="the programme's settings")
    parser.add_argument("out", type=Path, help="where buildozer will run")
    args = parser.parse_args()
    try:
        files = stage_app(args.programme, args.out)
    except (ProgrammeError, pocketcare.PocketCareError, OSError) as error:
        raise SystemExit(f"nothing was packaged: {error}") from None
    print(f"Gathered the app in {args.out}, with {', '.join(map(str, files))}")


if __name__ == "__main__":
    main()
