"""Read the programme-wide device configuration from a TOML file."""

from dataclasses import dataclass, field, fields
from pathlib import Path
from typing import Any

MIN_PIN_DIGITS = 4


class ProgrammeError(ValueError):
    """Raised when the programme configuration is unreadable, invalid or incomplete."""


@dataclass(frozen=True)
class Programme:
    """Configuration shared by a programme's devices. See docs/app.md for each setting."""

    trusted_keys: list[bytes] | None = None
    journal_key: bytes | None = None
    patient_list: bool = False
    supervisor_pin: str | None = None
    language: str | None = None
    languages: dict[str, str] = field(default_factory=dict)
    catalogues: tuple[Path, ...] = ()
    fonts: tuple[Path, ...] = ()
    allow_unsigned: bool = False
    keep_answers: bool = True

    @property
    def is_trial(self) -> bool:
        """Return whether no key, opt-out, patient list or PIN is set. Trial mode stores nothing."""
        has_keys = self.trusted_keys is not None or self.journal_key is not None
        has_opted_out = self.allow_unsigned or not self.keep_answers
        return not (has_keys or has_opted_out or self.patient_list or self.supervisor_pin)

    def validate_keys(self) -> None:
        """Raise `ProgrammeError` if a key is missing and its opt-out setting is not set."""
        if self.is_trial:
            return
        hint = "`pocketcare-export setup DIRECTORY` makes the keys and settings"
        if self.trusted_keys is None and not self.allow_unsigned:
            raise ProgrammeError(f"give trusted_keys, or set allow_unsigned = true. {hint}")
        if self.journal_key is None and self.keep_answers:
            raise ProgrammeError(f"give a journal_key, or set keep_answers = false. {hint}")


def is_valid_pin(pin: str) -> bool:
    return len(pin) >= MIN_PIN_DIGITS and pin.isascii() and pin.isdigit()


def read_programme(path: str | Path) -> Programme:
    """Parse the TOML file at `path`, resolving file names relative to its directory."""
    import tomllib

    path = Path(path)
    try:
        # utf-8-sig strips the byte order mark that Notepad writes.
        settings = tomllib.loads(path.read_text(encoding="utf-8-sig"))
        return Programme(
            **{key: _parse_setting(key, value, path.parent) for key, value in settings.items()}
        )
    except (OSError, ValueError) as error:
        raise ProgrammeError(f"{path}: {error}") from error


def _parse_setting(setting_name: str, raw_value: Any, base_directory: Path) -> Any:
    def check_value(is_valid: bool, expected_description: str) -> None:
        if not is_valid:
            raise ValueError(f"{setting_name} must be {expected_description}, not {raw_value!r}")

    def resolve_paths() -> tuple[Path, ...]:
        check_value(
            isinstance(raw_value, list) and _contains_only_strings(raw_value), "a list of files"
        )
        paths = tuple(base_directory / name for name in raw_value)
        if missing_paths := [path for path in paths if not path.is_file()]:
            raise ValueError(f"{setting_name}: there is no file {missing_paths[0]}")
        return paths

    match setting_name:
        case "trusted_keys":
            return [path.read_bytes() for path in resolve_paths()]
        case "catalogues" | "fonts":
            return resolve_paths()
        case "journal_key":
            check_value(isinstance(raw_value, str), "a file")
            return (base_directory / raw_value).read_bytes()
        case "patient_list" | "allow_unsigned" | "keep_answers":
            check_value(isinstance(raw_value, bool), "true or false")
        case "supervisor_pin":
            check_value(
                isinstance(raw_value, str) and is_valid_pin(raw_value),
                "four or more digits, in quotes",
            )
        case "language":
            check_value(isinstance(raw_value, str), 'a code such as "fr"')
        case "languages":
            check_value(
                isinstance(raw_value, dict) and _contains_only_strings(raw_value.values()),
                "a table of names",
            )
        case _:
            # Reject unknown keys: a misspelled patient_list would silently leave drafts unencrypted.
            valid_keys = ", ".join(setting.name for setting in fields(Programme))
            raise ValueError(f"there is no setting {setting_name!r}. There are: {valid_keys}")
    return raw_value


def _contains_only_strings(elements: Any) -> bool:
    return all(isinstance(element, str) for element in elements)
