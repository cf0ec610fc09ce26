from pocketcare.core.memory cimport Arena


cdef object create_typed_array(str typecode, Py_ssize_t count)
cdef void* borrow_items(Arena arena, object buffer, str typecode, Py_ssize_t count) except NULL
cdef long long* borrow_seconds(Arena arena, object seconds, Py_ssize_t count) except NULL
