cimport cython

from pocketcare.core.heads cimport HeadKernel
from pocketcare.core.memory cimport Arena
from pocketcare.core.models cimport DeviceModel
from pocketcare.core.structs cimport ScoringBuffers


@cython.final
cdef class ScoringKernel:
    cdef readonly DeviceModel model
    cdef readonly HeadKernel head
    cdef object _runtime
    cdef bint _uses_runtime
    cdef bint _is_formula

    cdef ScoringBuffers allocate_buffers(self, Arena arena, Py_ssize_t max_rows) except *
    cdef int predict_block(
        self, double* x, Py_ssize_t row_count, ScoringBuffers* buffers
    ) except -1 nogil
    cdef void _call_runtime(self, double* x, Py_ssize_t row_count, double* outputs) except *
