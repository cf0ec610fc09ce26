from pocketcare.core.structs cimport Interval, Opcode


cdef Interval decode_interval(double value, bint is_nonnegative, bint is_integer) noexcept nogil
cdef double encode_interval(Interval interval) noexcept nogil
cdef Interval apply_unary_interval(Opcode opcode, Interval a) noexcept nogil
cdef Interval apply_binary_interval(Opcode opcode, Interval a, Interval b) noexcept nogil
cdef Interval select_interval(Interval condition, Interval a, Interval b) noexcept nogil
cdef Interval _compare(Opcode opcode, Interval a, Interval b) noexcept nogil
cdef Interval _raise_to_power(Interval a, Interval b) noexcept nogil
cdef Interval _enclose(double first, double second, double third, double fourth) noexcept nogil
cdef double _multiply(double first, double second) noexcept nogil
