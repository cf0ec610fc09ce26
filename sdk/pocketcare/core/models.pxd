from pocketcare.core.expressions cimport ProgramList
from pocketcare.core.memory cimport Arena


cdef class DeviceModel:
    cdef readonly Py_ssize_t column_count
    cdef readonly Py_ssize_t score_count
    cdef Arena arena

    cdef void* allocate_scratch(self, Arena arena, Py_ssize_t max_rows) except NULL
    cdef void score_block(
        self, double* x, Py_ssize_t row_count, double* scores, void* scratch
    ) noexcept nogil
    cdef bint is_risk_undefined(
        self, Py_ssize_t row, Py_ssize_t row_count, void* scratch
    ) noexcept nogil


cdef class FormulaKernel(DeviceModel):
    cdef ProgramList _programs

    cdef void* allocate_scratch(self, Arena arena, Py_ssize_t max_rows) except NULL
    cdef void score_block(
        self, double* x, Py_ssize_t row_count, double* scores, void* scratch
    ) noexcept nogil
    cdef bint is_risk_undefined(
        self, Py_ssize_t row, Py_ssize_t row_count, void* scratch
    ) noexcept nogil
    cdef double _get_unclipped_risk(
        self, Py_ssize_t row, Py_ssize_t row_count, void* scratch
    ) noexcept nogil


cdef bint _is_valid_risk(double risk) noexcept nogil
