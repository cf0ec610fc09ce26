"""Make training deterministic: the same spec, data and seed produce identical bytes."""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from threading import RLock

from threadpoolctl import ThreadpoolController

# torch's random generator and the thread counts are process-global, so access is serialized.
_GLOBAL_STATE_LOCK = RLock()


@contextmanager
def seed_torch(seed: int) -> Iterator[None]:
    """Run torch single-threaded with `seed`, restoring its RNG state and thread count on exit."""
    import torch

    with _GLOBAL_STATE_LOCK, torch.random.fork_rng(devices=[]):
        thread_count = torch.get_num_threads()
        torch.set_num_threads(1)
        torch.manual_seed(seed)
        try:
            yield
        finally:
            torch.set_num_threads(thread_count)


@contextmanager
def limit_blas_threads() -> Iterator[None]:
    """Run BLAS single-threaded, so that a matrix product is independent of the core count."""
    with _GLOBAL_STATE_LOCK, _get_thread_pools().limit(limits=1, user_api="blas"):
        yield


@cache
def _get_thread_pools() -> ThreadpoolController:
    return ThreadpoolController()
