"""Run joblib tasks locally or on a Dask cluster."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import Any

from joblib import Parallel, parallel_config

from pocketcare.errors import format_install_hint

from ..errors import ExportError
from .progress import track_progress


@contextmanager
def use_scheduler(scheduler_address: str | None) -> Iterator[None]:
    """Run joblib tasks on the Dask scheduler at `scheduler_address`, or locally if it is None.

    The training rows are sent to the cluster.
    """
    if scheduler_address is None:
        yield
        return
    try:
        from distributed import Client
    except ImportError:
        raise ExportError(format_install_hint("Dask", "cluster")) from None
    try:
        client = Client(scheduler_address, timeout=10)
    except (OSError, ValueError) as error:
        raise ExportError(
            f"cannot reach the Dask scheduler at {scheduler_address}: {error}"
        ) from None
    with client, parallel_config(backend="dask"):
        yield


def run_parallel_tasks(
    tasks: list[Any], description: str, job_count: int | None, preferred_backend: str | None = None
) -> list[Any]:
    """Run `tasks` with a progress bar and return their results in order.

    A `job_count` of -1 uses every core.
    """
    results: Iterable[Any] = Parallel(
        job_count if len(tasks) > 1 else 1, prefer=preferred_backend, return_as="generator"
    )(tasks)
    return list(track_progress(results, description, len(tasks)))
