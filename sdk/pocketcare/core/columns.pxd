from pocketcare.core.memory cimport Arena


cdef class ColumnEncoder:
    cdef double _low
    cdef double _high
    cdef bint _is_category
    cdef bint _is_integer
    cdef bint _wraps
    cdef Arena _arena
    cdef double* _sentinels
    cdef Py_ssize_t _sentinel_count
    cdef dict _cache
    cdef public double blank_value

    cdef void _encode_objects(self, void** items, Py_ssize_t count, double* values) except *
    cdef double encode_object(self, object answer, dict batch_cache) except? -1
    cdef double _parse_and_encode(self, object answer) except? -1
    cdef double _encode_number(self, double number) noexcept nogil
    cdef void _encode_numbers(
        self, double* numbers, Py_ssize_t count, double* values
    ) noexcept nogil
    cdef double _wrap_longitude(self, double number) noexcept nogil


cdef double _parse_plain_decimal(str text) except? -1
