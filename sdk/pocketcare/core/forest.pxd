cimport cython

from pocketcare.core.binning cimport Binner
from pocketcare.core.memory cimport Arena
from pocketcare.core.structs cimport Code, Node, ScanStep


@cython.final
cdef class Forest:
    cdef readonly Binner binner
    cdef readonly Py_ssize_t score_count
    cdef readonly Py_ssize_t tree_count
    cdef readonly Py_ssize_t node_count
    cdef readonly Py_ssize_t stored_node_count
    cdef readonly Py_ssize_t max_depth
    cdef readonly Py_ssize_t leaf_count
    cdef readonly Py_ssize_t code_count
    cdef readonly Py_ssize_t max_tree_leaves
    cdef Node* nodes
    cdef Code* codes
    cdef int* depths
    cdef int* first_leaves
    cdef int* stored_nodes
    cdef int* leaves
    cdef ScanStep* scan_steps
    cdef int* stored_leaves
    cdef double* values
    cdef double* bias
    cdef Arena _arena

    cdef bint is_right_branch(self, Py_ssize_t node, int bin_index) noexcept nogil
    cdef Py_ssize_t get_column(self, Py_ssize_t node) noexcept nogil
    cdef void encode_bins(
        self, Py_ssize_t code, int* bins, Py_ssize_t count, signed char* target
    ) noexcept nogil
    cdef double* weigh_leaves(self, Arena arena, object score_weights) except NULL


@cython.final
cdef class _ForestLoader:
    cdef Forest _forest
    cdef Arena _arena
    cdef Py_ssize_t _stored_count
    cdef Py_ssize_t _root_count
    cdef int* _columns
    cdef int* _splits
    cdef int* _is_blank_right
    cdef int* _children
    cdef int* _is_visited
    cdef int* _leaf_rows
    cdef unsigned char* _subsets
    cdef Py_ssize_t _subset_count
    cdef Py_ssize_t _subset_width
    cdef int* _code_ids
    cdef int* _code_id_starts
    cdef Py_ssize_t _split_count

    cdef void load_trees(self, object stored_roots, object stored_values) except *
    cdef void _load_node(
        self, Py_ssize_t node, Py_ssize_t stored, Py_ssize_t tree, Py_ssize_t depth
    ) except *
    cdef void _add_leaf(
        self, Py_ssize_t node, Py_ssize_t stored, Py_ssize_t value_row
    ) noexcept nogil
    cdef int _encode_test(self, Py_ssize_t stored) except? -1


cdef int encode_bin(Code* code, int bin_index) noexcept nogil
