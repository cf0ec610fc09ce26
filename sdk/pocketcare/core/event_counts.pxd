from pocketcare.core.event_skew cimport EventDays
from pocketcare.core.memory cimport Arena


cdef double* _borrow_counts(Arena arena, object counts, Py_ssize_t event_count) except NULL
cdef int* _copy_kinds(
    Arena arena, object kind_indexes, Py_ssize_t event_count, Py_ssize_t kind_count
) except NULL
cdef object _to_day_array(Arena arena, EventDays events, unsigned char* is_included)
