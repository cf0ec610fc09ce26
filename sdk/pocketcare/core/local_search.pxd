cimport cython

from pocketcare.core.memory cimport Arena
from pocketcare.core.moves cimport MoveTable
from pocketcare.core.problem cimport SearchProblem


@cython.final
cdef class LocalSearch:
    cdef readonly SearchProblem problem
    cdef readonly MoveTable table
    cdef readonly double best_cost
    cdef readonly double lowest_score
    cdef readonly double rival_cost
    cdef double* costs
    cdef int* state
    cdef int* moves
    cdef double* scores
    cdef Arena _arena
    cdef double _target_score
    cdef double _best_score
    cdef int* _best_state
    cdef int* _lowest_state
    cdef bint _tracks_lowest
    cdef int* _seed

    cdef double sum_costs(self, int* state) noexcept nogil
    cdef double get_cost_bound(self) noexcept nogil
    cdef double get_score_cutoff(self) noexcept nogil
    cdef void consider(self, int* state, double cost, double score) noexcept nogil
    cdef void consider_exhaustively(self, int* state, double cost, double score) noexcept nogil
    cdef void evaluate_neighbors(
        self, int* seed, Py_ssize_t count, bint is_exhaustive
    ) noexcept nogil
    cdef Py_ssize_t expand_state(self, int* seed, double cost_bound) noexcept nogil
    cdef void read_state(self, object state, int* target) except *
    cdef Py_ssize_t _shorten_move(self, Py_ssize_t long_move, double fraction) noexcept nogil
