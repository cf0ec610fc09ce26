cimport cython

from pocketcare.core.forest cimport Forest
from pocketcare.core.memory cimport Arena
from pocketcare.core.structs cimport Matrix, ShapEdge, ShapPass, ShapSplit
from pocketcare.core.trees cimport TreeEnsembleModel


@cython.final
cdef class TreeShap:
    cdef readonly double baseline
    cdef TreeEnsembleModel _model
    cdef Forest _forest
    cdef Arena _arena
    cdef Py_ssize_t _field_count
    cdef int* _field_indexes
    cdef int* _sources
    cdef double* _covers
    cdef double* _leaf_values
    cdef ShapSplit* _splits
    cdef Py_ssize_t _split_count
    cdef int* _roots
    cdef Py_ssize_t _point_count
    cdef double* _points
    cdef double* _point_weights

    cdef double _load_subtree(
        self,
        Py_ssize_t node,
        Py_ssize_t depth,
        Py_ssize_t input_count,
        int* path_sources,
        double* path_covers,
    ) noexcept nogil
    cdef void _visit_split(self, ShapPass* state, ShapSplit* split, ShapEdge* parent) noexcept nogil
    cdef void _explain_matrix(self, Arena arena, Matrix* matrix, double* values) except *


cdef void _copy_lanes(float* source, float* target) noexcept nogil
cdef void _compute_quadrature(Py_ssize_t count, double* points, double* weights) noexcept nogil
