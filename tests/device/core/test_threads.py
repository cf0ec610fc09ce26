import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from functools import partial

import numpy as np
import pytest

import pocketcare
from device.core.forgery import CASES, FORMAT_2_FIXTURES

THREAD_COUNT = 4
MAX_ATTEMPTS = 1000


@contextmanager
def set_switch_interval(seconds):
    previous_seconds = sys.getswitchinterval()
    sys.setswitchinterval(seconds)
    try:
        yield
    finally:
        sys.setswitchinterval(previous_seconds)


def load_fixture(name):
    return pocketcare.load(FORMAT_2_FIXTURES / f"{name}.pcare")


def call_every_method(model, rows, index):
    """Return comparable results for the row at `index`, and for a batch that starts with it."""
    row = rows[index]
    batch = model.predict_many((rows[index:] + rows[:index]) * 12)
    return (
        model.predict(row),
        batch.risk.tolist(),
        batch.level.tolist(),
        model.explain(row).contributions,
        model.explain(row, "lime").contributions,
        model.advise(row),
    )


@pytest.mark.parametrize("name", ["net", "trees", "forest", "formula", "rules", "survival"])
def test_threads_that_share_model_give_serial_results(name):
    rows = [case["row"] for case in sorted(CASES[name], key=lambda case: -case["risk"])[::2]]
    indexes = range(len(rows))
    expected_results = list(map(partial(call_every_method, load_fixture(name), rows), indexes))
    # The model is new, so that the threads also race to initialize it.
    call_shared_model = partial(call_every_method, load_fixture(name), rows)
    with set_switch_interval(1e-5), ThreadPoolExecutor(THREAD_COUNT) as executor:
        results = list(executor.map(call_shared_model, [*indexes] * 3))
    assert results == expected_results * 3


def is_gil_released(function):
    """Return whether another thread runs during `function`, when no switch is ever forced."""
    has_run = []
    lock = threading.Lock()
    thread = threading.Thread(target=lambda: has_run.append(lock.acquire()))
    # The first call may import modules, which releases the GIL.
    function()
    with set_switch_interval(1000):
        with lock:
            thread.start()
        for _ in range(MAX_ATTEMPTS):
            function()
            if has_run:
                break
        is_released = bool(has_run)
        thread.join()
    return is_released


def test_gil_probe_is_negative_for_builtin_that_holds_it():
    assert not is_gil_released(lambda: sum(range(1000)))


@pytest.mark.parametrize("name", ["net", "trees", "formula"])
def test_batch_releases_gil(name):
    model = load_fixture(name)
    x = np.tile(model._bundle.arrays["marginals"].astype(float), (200, 1))
    scorer = model._scorer
    assert is_gil_released(partial(model._assessor.assess_batch, x))
    assert is_gil_released(partial(scorer.predict_outputs, x))
    assert is_gil_released(partial(scorer.device_model.score_batch, x))
