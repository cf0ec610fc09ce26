"""Supervisor PIN verification. The PIN restricts UI access and encrypts nothing."""

from pathlib import Path

from .. import files
from .rate_limiter import InvalidSecretError, RateLimiter


class SupervisorPin:
    """Verify against `configured_pin` if there is one, or else the PIN set on this device."""

    def __init__(self, data_directory: Path, configured_pin: str | None) -> None:
        self._path = data_directory / "supervisor.json"
        self._configured_pin = configured_pin
        self._rate_limiter = RateLimiter(data_directory / "supervisor-attempts.json")
        self.can_change = configured_pin is None

    def is_set(self) -> bool:
        return self._configured_pin is not None or self._path.exists()

    def set_pin(self, pin: str) -> None:
        from nacl import pwhash

        files.write_json(self._path, {"hash": pwhash.str(pin.encode()).decode()})

    def verify_pin(self, pin: str) -> None:
        with self._rate_limiter.track_attempt():
            if not self._is_pin_correct(pin.encode()):
                raise InvalidSecretError("wrong PIN")

    def _is_pin_correct(self, pin: bytes) -> bool:
        from hmac import compare_digest

        from nacl import exceptions, pwhash

        if self._configured_pin is not None:
            return compare_digest(pin, self._configured_pin.encode())
        try:
            return pwhash.verify(str(files.read_json(self._path).get("hash")).encode(), pin)
        except exceptions.CryptoError, ValueError:
            return False
