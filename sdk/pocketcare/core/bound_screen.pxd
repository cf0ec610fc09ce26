cimport cython

from pocketcare.core.memory cimport Arena
from pocketcare.core.scorer cimport ScoringKernel
from pocketcare.core.structs cimport Decision, ScoringBuffers


@cython.final
cdef class BoundScreen:
    cdef ScoringKernel _scorer
    cdef Arena _arena
    cdef double* _lows
    cdef double* _highs

    cdef int flag_block(
        self, double* x, Py_ssize_t row_count, Decision* decisions, ScoringBuffers* buffers
    ) except -1 nogil
    cdef bint _can_cross(self, double risk, ScoringBuffers* buffers) except -1 nogil
