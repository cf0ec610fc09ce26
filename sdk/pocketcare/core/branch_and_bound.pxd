cimport cython

from pocketcare.core.leaf_masks cimport LeafMasks
from pocketcare.core.local_search cimport LocalSearch
from pocketcare.core.memory cimport Arena
from pocketcare.core.reachability cimport ReachableLeaves


@cython.final
cdef class BranchAndBound:
    cdef LocalSearch _search
    cdef ReachableLeaves _leaves
    cdef LeafMasks _masks
    cdef bint _is_log_odds
    cdef Arena _arena
    cdef unsigned long long* _settled
    cdef double _cutoff
    cdef double _base_cost
    cdef double _max_cost
    cdef Py_ssize_t _remaining_work

    cdef double _sum_max_costs(self) noexcept nogil
    cdef void _update_cutoff(self) noexcept nogil
    cdef void _branch(
        self, Py_ssize_t step, double cost, Py_ssize_t change_count, double value
    ) noexcept nogil
