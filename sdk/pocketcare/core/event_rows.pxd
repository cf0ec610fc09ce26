cdef object _check_targets(object targets, Py_ssize_t column_count)
