cdef enum BoundKind:
    EXACT, BELOW, AT_MOST, ABOVE, AT_LEAST, UNLIMITED

cdef enum:
    TAG_MASK = 0xFFFFFF
    KIND_MASK = 7
    TAG = 0xB5C9A8


cdef bint has_tag(double* values, Py_ssize_t count) noexcept nogil
cpdef bint is_bound(double value) noexcept nogil
cdef BoundKind get_kind(double value) noexcept nogil
cdef double encode_kind(BoundKind kind, double limit) noexcept nogil
cdef double read_limit(double value, BoundKind kind) noexcept nogil
cdef double get_substitute(double limit, BoundKind kind) noexcept nogil
cdef double floor_bound(double value) noexcept nogil
cdef double round_limit(double number, int direction) noexcept nogil
cdef double _get_shift(bint is_positive, BoundKind kind) noexcept nogil
cdef unsigned long long _to_bits(double value) noexcept nogil
cdef double _from_bits(unsigned long long bits) noexcept nogil
