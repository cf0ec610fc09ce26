cimport cython

from pocketcare.core.forest cimport Forest
from pocketcare.core.structs cimport SweepNode
from pocketcare.core.trees cimport TreeEnsembleModel
from pocketcare.core.variants cimport Variants


cdef class TreeVariants(Variants):
    cdef readonly Forest forest
    cdef SweepNode* nodes
    cdef signed char* state_codes
    cdef int* _sweep_moves
    cdef TreeEnsembleModel _trees
    cdef int* _move_bins
    cdef int* _first_moves
    cdef int* _last_moves
    cdef int* _last_trees
    cdef double* _changes

    @cython.final
    cdef void _load_split(self, Py_ssize_t node, Py_ssize_t feature) noexcept nogil
    cdef void load_row(self) noexcept nogil
    @cython.final
    cdef void encode_state(self, int* state) noexcept nogil
    @cython.final
    cdef bint is_right_move(self, Py_ssize_t node, Py_ssize_t move) noexcept nogil
    cdef void score_neighbors(
        self, int* state, int* moves, Py_ssize_t count, double* results
    ) noexcept nogil
    @cython.final
    cdef Py_ssize_t _sweep_tree(self, Py_ssize_t tree) noexcept nogil
    @cython.final
    cdef void _sweep_subtree(
        self,
        Py_ssize_t index,
        Py_ssize_t feature,
        Py_ssize_t first_move,
        Py_ssize_t last_move,
        Py_ssize_t state_leaf,
    ) noexcept nogil
