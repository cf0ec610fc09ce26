cimport cython

from pocketcare.core.memory cimport Arena
from pocketcare.core.moves cimport MoveTable
from pocketcare.core.structs cimport ReachableSplit, ReachableTree
from pocketcare.core.tree_variants cimport TreeVariants


@cython.final
cdef class ReachableLeaves:
    cdef readonly TreeVariants variants
    cdef readonly MoveTable table
    cdef readonly Py_ssize_t max_leaves
    cdef readonly Py_ssize_t step_count
    cdef readonly Py_ssize_t tree_count
    cdef readonly double constant
    cdef int* step_features
    cdef int* feature_steps
    cdef ReachableTree* trees
    cdef ReachableSplit* splits
    cdef double* leaf_values
    cdef double* leaf_costs
    cdef Arena _arena
    cdef double* _forest_values
    cdef Py_ssize_t _leaf_count
    cdef Py_ssize_t _split_count
    cdef Py_ssize_t _max_leaf_count
    cdef Py_ssize_t _last_step
    cdef double _cost_bound
    cdef double* _costs
    cdef double* _path_costs
    cdef double* _prefix_costs
    cdef double* _suffix_costs

    cdef bint collect(
        self,
        int* base_state,
        int* features,
        Py_ssize_t feature_count,
        double* costs,
        double cost_bound,
        Py_ssize_t leaf_limit,
    ) noexcept nogil
    cdef void _select_steps(self, int* features, Py_ssize_t feature_count) noexcept nogil
    cdef bint _visit_node(self, Py_ssize_t index, double cost) noexcept nogil
    cdef double _get_crossing_cost(self, Py_ssize_t index, bint is_right) noexcept nogil
    cdef bint _add_leaf(self, Py_ssize_t index) noexcept nogil
