cimport cython

from pocketcare.core.memory cimport Arena


@cython.final
cdef class EventDays:
    cdef Py_ssize_t count
    cdef int* days
    cdef int* order
    cdef unsigned char* is_skewed
    cdef Arena _arena

    cdef void load_times(self, Arena arena, long long* seconds, Py_ssize_t count) except *
    cdef Py_ssize_t list_days(self, unsigned char* is_selected, int* target) noexcept
    cdef void mark_skewed_events(self, bint has_as_of, long long as_of) except *
    cdef void _mark_unordered_events(
        self, int* period, Py_ssize_t day_count, int first_valid_day
    ) except *
    cdef void _mark_early_events(self, long long end_day) except *


cdef void _sort_keys(unsigned long long* keys, Py_ssize_t count) noexcept
cdef int _compare_keys(const void* left, const void* right) noexcept nogil
