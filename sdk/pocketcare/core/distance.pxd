from pocketcare.core.memory cimport Arena


cdef class DistanceKernel:
    cdef readonly Py_ssize_t column_count
    cdef Arena _arena
    cdef double* _scales
    cdef double* _max_distances

    cdef double measure(self, double* first, double* second) noexcept nogil
