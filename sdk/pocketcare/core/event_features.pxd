cimport cython

from pocketcare.core.event_constants cimport WINDOW_COUNT
from pocketcare.core.memory cimport Arena


@cython.final
cdef class FeatureExtractor:
    cdef readonly Py_ssize_t feature_count
    cdef Py_ssize_t _metric_count
    cdef int _window_length
    cdef int _windows[WINDOW_COUNT]

    cdef double* _compute_row(self, Arena arena, object days, object counts, int as_of) except NULL
    cdef double* _add_history(
        self, Arena arena, object days, object counts, long long last_day, long long as_of
    ) except NULL
    cdef void _add_day(self, double* row, float* counts, long long age) noexcept
    cdef void _finish_row(self, double* row) noexcept
