"""Write log messages and progress bars to standard error."""

import sys
from collections.abc import Iterable

from tqdm import tqdm


def log_message(message: str) -> None:
    tqdm.write(message, file=sys.stderr)


def track_progress[Item](
    items: Iterable[Item], description: str, item_count: int | None = None
) -> Iterable[Item]:
    """Wrap `items` in a progress bar that appears on a terminal after one second."""
    return tqdm(items, description, item_count, leave=False, disable=None, delay=1)
