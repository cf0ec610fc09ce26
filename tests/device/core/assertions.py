"""Assertions that apply to every batch kernel."""

import numpy as np


def list_memory_layouts(x):
    """Return copies of `x` [rows, columns] in Fortran order, strided, reversed and unaligned."""
    strided = np.repeat(np.repeat(x, 2, 0), 3, 1)[::2, ::3]
    unaligned = np.frombuffer(b"\0" + x.tobytes(), offset=1).reshape(x.shape)
    return [np.asfortranarray(x), strided, x[::-1, ::-1].copy()[::-1, ::-1], unaligned]


def assert_batch_invariant(compute_batch, x):
    """Assert that a row's result has the same bits in any batch size, position and memory layout."""
    results = compute_batch(x)
    for row_count in range(len(x)):
        prefix_results = compute_batch(x[:row_count])
        assert prefix_results.shape == results[:row_count].shape
        assert prefix_results.tobytes() == results[:row_count].tobytes(), row_count
        row = slice(row_count, row_count + 1)
        assert compute_batch(x[row]).tobytes() == results[row].tobytes(), row
    for layout in list_memory_layouts(x):
        assert compute_batch(layout).tobytes() == results.tobytes(), layout.strides
