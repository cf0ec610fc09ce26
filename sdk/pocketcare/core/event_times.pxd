from pocketcare.core.event_constants cimport OFFSET_SLOTS


cdef class TimeKernel:
    cdef readonly object timezone
    cdef int _offset_days[OFFSET_SLOTS]
    cdef int _offsets[OFFSET_SLOTS]

    cdef long long _parse_common_time(self, object time) except? -1
    cdef long long _parse_datetime_object(self, object time) except? -1
    cdef long long _parse_text(self, const char* text, Py_ssize_t length) except? -1
    cdef long long _parse_unix_time(self, double number) except? -1
    cdef long long _to_local(self, long long unix_seconds) except? -1
    cdef int _get_midnight_offset(self, int day) except? -1


cdef bint _is_in_valid_range(long long seconds) noexcept
cdef long long _read_digits(const char* text, Py_ssize_t count) noexcept
cdef long long _read_clock(const char* text) noexcept
cdef long long _to_midnight_seconds(long long year, long long month, long long day) noexcept
