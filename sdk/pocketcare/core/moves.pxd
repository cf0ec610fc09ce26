cimport cython

from pocketcare.core.memory cimport Arena
from pocketcare.core.structs cimport Feature, Move


@cython.final
cdef class MoveTable:
    cdef readonly Py_ssize_t column_count
    cdef readonly Py_ssize_t feature_count
    cdef readonly Py_ssize_t move_count
    cdef readonly tuple noop_state
    cdef Feature* features
    cdef Move* moves
    cdef int* coarse_moves
    cdef int* coarse_starts
    cdef Arena _arena

    cdef void read_state(self, object state, int* target) except *
    cdef tuple to_tuple(self, int* state)
    cdef Py_ssize_t count_changes(self, int* state) noexcept nogil
