from pocketcare.core.local_search cimport LocalSearch


cdef void _enumerate_from(
    LocalSearch search,
    int* features,
    Py_ssize_t feature_count,
    double cost,
    Py_ssize_t change_count,
    Py_ssize_t* remaining_states,
) noexcept nogil
cdef double _estimate_state_count(
    object move_counts, Py_ssize_t max_changes, bint has_shared_budget
) except? -1
