cimport cython

from pocketcare.core.forest cimport Forest
from pocketcare.core.memory cimport Arena
from pocketcare.core.structs cimport LimeField
from pocketcare.core.trees cimport TreeEnsembleModel


@cython.final
cdef class TreeLimeKernel:
    cdef TreeEnsembleModel _model
    cdef Forest _forest
    cdef Arena _arena
    cdef Py_ssize_t _field_count
    cdef unsigned long long _all_rows
    cdef double* _leaf_values
    cdef int* _code_fields
    cdef unsigned long long* _right_rows

    cdef double _visit_node(
        self,
        Py_ssize_t node,
        double weight,
        signed char* codes,
        LimeField* fields,
        double* gradients,
    ) noexcept nogil
