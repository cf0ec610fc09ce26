"""Run the app from the command line: python -m demo_app BUNDLE_DIRECTORY"""

import argparse
import os
from pathlib import Path

from .config import Programme, ProgrammeError, read_programme


def main() -> None:
    try:
        from kivy.config import Config

        from .i18n import LANGUAGES
    except ModuleNotFoundError:
        raise SystemExit(
            'the app is not installed: in the PocketCare folder, run pip install ".[app]"'
        ) from None
    parser = argparse.ArgumentParser("python -m demo_app", description="The PocketCare field app.")
    parser.add_argument("folder", type=Path, nargs="?", help="bundles to install at the start")
    parser.add_argument("--data", type=Path, help="where the app keeps its models and events")
    parser.add_argument("--trusted-key", type=Path, action="append", help="a public signing key")
    parser.add_argument("--journal-key", type=Path, help="a public journal key")
    parser.add_argument("--language", help=f"{', '.join(LANGUAGES)}, or one of the programme's")
    parser.add_argument("--programme", type=Path, help="a TOML file of the programme's settings")
    args = parser.parse_args()
    if args.folder and not args.folder.is_dir():
        parser.error(f"{args.folder} is not a folder")
    try:
        trusted_keys = args.trusted_key and [path.read_bytes() for path in args.trusted_key]
        journal_key = args.journal_key and args.journal_key.read_bytes()
        programme = read_programme(args.programme) if args.programme else Programme()
    except (OSError, ProgrammeError) as error:
        parser.error(str(error))
    languages = LANGUAGES | programme.languages
    if args.language and args.language not in languages:
        parser.error(f"--language must be one of {', '.join(languages)}")
    # Kivy reads these settings when it creates the window, so set them first.
    for key, size in (
        ("width", 360),
        ("height", 640),
        ("minimum_width", 320),
        ("minimum_height", 480),
    ):
        if f"KCFG_GRAPHICS_{key.upper()}" not in os.environ:
            Config.set("graphics", key, size)
    from .app import FieldApp

    try:
        app = FieldApp(
            args.folder, args.data, trusted_keys, journal_key, args.language, programme=programme
        )
    except ProgrammeError as error:
        parser.error(str(error))
    app.run()


if __name__ == "__main__":
    main()
