cimport cython

from pocketcare.core.memory cimport Arena
from pocketcare.core.reachability cimport ReachableLeaves
from pocketcare.core.structs cimport Branch, ReachableTree


@cython.final
cdef class LeafMasks:
    cdef readonly ReachableLeaves leaves
    cdef readonly Py_ssize_t max_words
    cdef readonly Py_ssize_t word_count
    cdef int* step_branches
    cdef int* step_words
    cdef Branch* branches
    cdef unsigned long long* branch_masks
    cdef Arena _arena
    cdef Py_ssize_t _capacity
    cdef double _level_scale
    cdef unsigned long long* _budget_masks
    cdef int* _changed_words
    cdef int* _tree_stops
    cdef double* _values
    cdef bint _has_long_tree
    cdef int* _ranks
    cdef unsigned long long* _prefix_masks

    cdef bint build(self, double* costs, double cost_bound) noexcept nogil
    cdef Py_ssize_t _list_branches(self, double* costs, double cost_bound) noexcept nogil
    cdef Py_ssize_t _add_tree(self, ReachableTree* tree, Py_ssize_t first_word) noexcept nogil
    cdef void _add_leaf_budgets(
        self, ReachableTree* tree, Py_ssize_t leaf, Py_ssize_t word, unsigned long long bit
    ) noexcept nogil
    cdef void _add_split(
        self,
        Py_ssize_t index,
        Py_ssize_t word,
        unsigned long long own_side,
        unsigned long long other_side,
    ) noexcept nogil
    cdef void _list_changed_words(self) noexcept nogil
    cdef unsigned long long* get_budget_masks(self, Py_ssize_t step, double budget) noexcept nogil
    cdef bint is_dominated(
        self, Py_ssize_t index, unsigned long long* settled, unsigned long long* budget
    ) noexcept nogil
    cdef double sum_lowest_values(
        self,
        Py_ssize_t start,
        Py_ssize_t stop,
        unsigned long long* settled,
        unsigned long long* chosen,
        unsigned long long* budget,
    ) noexcept nogil
