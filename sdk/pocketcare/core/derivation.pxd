from pocketcare.core.expressions cimport ProgramList
from pocketcare.core.memory cimport Arena


cdef struct DerivedColumn:
    Py_ssize_t column
    double low
    double high
    bint is_integer
    bint is_category
    # Whether a result that bounds leave open may be blank, instead of invalid.
    bint allows_undecided
    # The columns that the formula reads. A blank in one of the first `propagating_count` may make
    # the result blank.
    int* inputs
    Py_ssize_t input_count
    Py_ssize_t propagating_count


cdef class DerivationKernel:
    cdef readonly Py_ssize_t column_count
    cdef ProgramList _programs
    cdef Arena _arena
    cdef DerivedColumn* _columns

    cdef void derive_block(
        self, double* x, Py_ssize_t row_count, double* stack, bint is_strict
    ) noexcept nogil
    cdef void derive_in_place(self, double* row) noexcept nogil


cdef double _convert_result(DerivedColumn* target, double value) noexcept nogil
cdef double _round_digits(double value) noexcept nogil
cdef double _validate_result(
    DerivedColumn* target, double value, double* row, Py_ssize_t stride
) noexcept nogil
