from pocketcare.core.memory cimport Arena
from pocketcare.core.models cimport DeviceModel
from pocketcare.core.rows cimport RowKernel


cdef class DerivedModel(DeviceModel):
    cdef RowKernel _encoder
    cdef DeviceModel _model

    cdef void* allocate_scratch(self, Arena arena, Py_ssize_t max_rows) except NULL
    cdef void score_block(
        self, double* x, Py_ssize_t row_count, double* scores, void* scratch
    ) noexcept nogil
