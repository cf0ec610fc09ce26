cimport cython

from pocketcare.core.memory cimport Arena
from pocketcare.core.structs cimport Instruction, Interval, Opcode


cdef class Program:
    cdef readonly Py_ssize_t column_count
    cdef readonly Py_ssize_t stack_depth
    cdef Arena _arena
    cdef Instruction* _instructions
    cdef Py_ssize_t _instruction_count

    cdef void evaluate_block(self, double* x, Py_ssize_t row_count, double* stack) noexcept nogil
    cdef void _evaluate_bounded_rows(
        self, double* x, Py_ssize_t row_count, double* results
    ) noexcept nogil
    cdef double _evaluate_intervals(self, double* x, Py_ssize_t stride) noexcept nogil


@cython.final
cdef class ProgramList:
    cdef readonly Py_ssize_t count
    cdef readonly Py_ssize_t stack_depth
    cdef tuple _programs
    cdef Arena _arena
    cdef void** _pointers

    cdef void evaluate_block(
        self, Py_ssize_t index, double* x, Py_ssize_t row_count, double* stack
    ) noexcept nogil


cdef Py_ssize_t _count_operands(Opcode opcode) noexcept nogil
cdef double _replace_infinity(double value) noexcept nogil
cdef double _to_truth(bint is_true, double first, double second) noexcept nogil
cdef void _load_operand(
    Instruction* instruction, double* values, Py_ssize_t row_count, double* target
) noexcept nogil
cdef Interval _load_interval(Instruction* instruction, double* value) noexcept nogil
cdef void _apply_unary(Opcode opcode, double* a, Py_ssize_t row_count) noexcept nogil
cdef void _apply_binary(Opcode opcode, double* a, double* b, Py_ssize_t row_count) noexcept nogil
cdef void _select_branches(
    double* conditions, double* if_true, double* if_false, Py_ssize_t row_count
) noexcept nogil
