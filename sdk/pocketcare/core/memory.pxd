cimport cython

from pocketcare.core.structs cimport Matrix


@cython.final
cdef class Arena:
    cdef void** _blocks
    cdef Py_ssize_t _block_count
    cdef list _views

    cdef void* allocate(self, Py_ssize_t count, Py_ssize_t item_size) except NULL
    cdef double* allocate_doubles(self, Py_ssize_t count) except NULL
    cdef float* allocate_floats(self, Py_ssize_t count) except NULL
    cdef int* allocate_ints(self, Py_ssize_t count) except NULL
    cdef void* borrow(self, object buffer, Py_ssize_t byte_count) except NULL
    cdef Matrix borrow_matrix(self, object x, Py_ssize_t column_count) except *
    cdef double* copy_doubles(self, object values, Py_ssize_t count) except NULL
    cdef int* copy_ints(self, object values, Py_ssize_t count) except NULL
    cdef int* copy_indexes(self, object values, Py_ssize_t count, Py_ssize_t stop) except NULL


cdef void read_numbers(object values, Py_ssize_t count, double* target) except *
cdef object create_array(object shape, object dtype)
cdef list[float] list_doubles(double* values, Py_ssize_t count)
cdef void load_block(
    Matrix* matrix, Py_ssize_t first_row, Py_ssize_t row_count, double* block
) noexcept nogil
