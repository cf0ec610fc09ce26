"""Implement the `setup` command: generate a programme's keys, PIN and device settings."""

import secrets
from pathlib import Path

from pocketcare.utils import write_atomically

from ..errors import ExportError
from . import signing

_KEY_PURPOSES = ("signing", "journal")
_PIN_DIGITS = 6
_SETTINGS_TEMPLATE = """\
# The settings of every device in this programme. See docs/app.md.
trusted_keys = ["signing.pub"]
journal_key = "journal.pub"
supervisor_pin = "{pin}"
patient_list = true
"""


def set_up_programme(directory: Path) -> None:
    """Write two key pairs and programme.toml into `directory`. No existing file is replaced."""
    settings_path = directory / "programme.toml"
    key_paths = [
        directory / f"{name}.{suffix}" for name in _KEY_PURPOSES for suffix in ("key", "pub")
    ]
    for path in (settings_path, *key_paths):
        if path.exists():
            raise ExportError(f"{path} exists already, and setup never replaces keys or settings")
    pin = f"{secrets.randbelow(10**_PIN_DIGITS):0{_PIN_DIGITS}}"
    try:
        for purpose in _KEY_PURPOSES:
            signing.generate_key_pair(directory / purpose, purpose)
        with write_atomically(settings_path) as temporary_path:
            temporary_path.touch(0o600)
            temporary_path.write_text(_SETTINGS_TEMPLATE.format(pin=pin), encoding="utf-8")
    except BaseException:
        for path in key_paths:
            path.unlink(missing_ok=True)
        raise
    print(
        f"Wrote {settings_path}. The supervisor's PIN is {pin}.\n"
        f"Sign each bundle with --key {directory / 'signing.key'}, and collect with "
        f"--key {directory / 'journal.key'}.\n"
        "Keep both .key files secret and off the devices, and back them up: without journal.key, "
        "no record can be read."
    )
