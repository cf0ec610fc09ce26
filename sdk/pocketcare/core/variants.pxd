cimport cython

from pocketcare.core.heads cimport HeadKernel
from pocketcare.core.memory cimport Arena
from pocketcare.core.models cimport DeviceModel
from pocketcare.core.moves cimport MoveTable
from pocketcare.core.nets cimport NetModel
from pocketcare.core.structs cimport Term


cdef class Variants:
    cdef readonly MoveTable table
    cdef readonly HeadKernel head
    cdef readonly Py_ssize_t relative_cost
    cdef Arena arena
    cdef double* row
    cdef DeviceModel _model
    cdef double* _block
    cdef double* _scores
    cdef void* _scratch

    cdef void load_row(self) noexcept nogil
    cdef void fill_block(self, int* state, double* block, Py_ssize_t stride) noexcept nogil
    cdef void score_states(self, int* states, Py_ssize_t count, double* results) noexcept nogil
    cdef void score_neighbors(
        self, int* state, int* moves, Py_ssize_t count, double* results
    ) noexcept nogil
    cdef void convert_scores(self, Py_ssize_t count, double* results) noexcept nogil


cdef class NetVariants(Variants):
    cdef NetModel _net
    cdef float* _move_parts
    cdef float* _fixed_sum
    cdef float* _state_sum
    cdef float* _sums
    cdef float* _mlp_scratch
    cdef Term* _terms

    @cython.final
    cdef float* _embed_move(self, Py_ssize_t move) noexcept nogil
    cdef void load_row(self) noexcept nogil
    @cython.final
    cdef void _sum_parts(self, int* state, float* target) noexcept nogil
    cdef void score_states(self, int* states, Py_ssize_t count, double* results) noexcept nogil
    cdef void score_neighbors(
        self, int* state, int* moves, Py_ssize_t count, double* results
    ) noexcept nogil
