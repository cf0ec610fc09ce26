"""Rate-limit PIN and passcode attempts with exponential backoff."""

import math
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from .. import files

MAX_UNDELAYED_ATTEMPTS = 5
INITIAL_DELAY_SECONDS = 30
MAX_DELAY_SECONDS = 900


class InvalidSecretError(PermissionError):
    """Raised when the PIN or passcode is incorrect."""


class RateLimitError(PermissionError):
    def __init__(self, retry_after_seconds: float) -> None:
        self.retry_after_seconds = math.ceil(retry_after_seconds)
        super().__init__(f"wait {self.retry_after_seconds} seconds")


class RateLimiter:
    def __init__(self, state_path: Path) -> None:
        self._path = state_path
        state = files.read_json(state_path)
        self._failure_count = int(state.get("wrong", 0))
        self._last_attempt_time = float(state.get("time", 0))

    @contextmanager
    def track_attempt(self) -> Iterator[None]:
        """Count one attempt, which succeeds if the `with` block raises no exception.

        Raise `RateLimitError` if the backoff delay has not elapsed.
        """
        if self._failure_count >= MAX_UNDELAYED_ATTEMPTS:
            delay_seconds = min(
                INITIAL_DELAY_SECONDS * 2 ** (self._failure_count - MAX_UNDELAYED_ATTEMPTS),
                MAX_DELAY_SECONDS,
            )
            # Clamp the time, so that a clock reset by power loss cannot extend the lockout.
            self._last_attempt_time = min(self._last_attempt_time, time.time())
            if (remaining_seconds := self._last_attempt_time + delay_seconds - time.time()) > 0:
                raise RateLimitError(remaining_seconds)
        # Record a failure first, so that killing the app cannot bypass the counter.
        self._save_failure_count(self._failure_count + 1)
        yield
        self.reset_failures()

    def reset_failures(self) -> None:
        self._save_failure_count(0)

    def _save_failure_count(self, failure_count: int) -> None:
        self._failure_count = failure_count
        self._last_attempt_time = time.time()
        # A write error, such as a full disk, must not block a correct secret.
        with suppress(OSError):
            files.write_json(self._path, {"wrong": failure_count, "time": self._last_attempt_time})
