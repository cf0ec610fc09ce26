from pocketcare.core.local_search cimport LocalSearch


cdef void _select_moves(
    LocalSearch search, Py_ssize_t count, double penalty, double* utilities, int* state
) noexcept nogil
