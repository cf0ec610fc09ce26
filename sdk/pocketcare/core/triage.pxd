cimport cython

from pocketcare.core.bound_screen cimport BoundScreen
from pocketcare.core.expressions cimport ProgramList
from pocketcare.core.memory cimport Arena
from pocketcare.core.out_of_distribution cimport OodKernel
from pocketcare.core.rows cimport RowKernel
from pocketcare.core.scorer cimport ScoringKernel
from pocketcare.core.structs cimport Decision, FindingKind, Level, ScoringBuffers


@cython.final
cdef class Workspace:
    cdef Arena arena
    cdef double* unimputed
    cdef double* imputed
    cdef double* stack
    cdef double* ood_counts
    cdef Decision* decisions
    cdef ScoringBuffers buffers
    cdef int* blank_rows
    cdef ScoringBuffers blank_buffers
    cdef int* finding_items


cdef class TriageKernel:
    cdef RowKernel _encoder
    cdef ScoringKernel _scorer
    cdef OodKernel _detector
    cdef BoundScreen _bound_screen
    cdef ProgramList _rules
    cdef Py_ssize_t _first_check
    cdef Py_ssize_t _first_guard
    cdef bint _is_stopped
    cdef Arena _arena
    cdef double* _band_starts
    cdef Py_ssize_t _band_count
    cdef int* _optional_columns
    cdef Py_ssize_t _optional_count
    cdef double* _typical_values

    cdef int assess_block(self, Workspace workspace, Py_ssize_t row_count) except -1 nogil
    cdef void _apply_rules(self, Workspace workspace, Py_ssize_t row_count) noexcept nogil
    cdef int _check_blanks(self, Workspace workspace, Py_ssize_t row_count) except -1 nogil
    cdef bint is_change_permitted(
        self, double* row, double* changed_row, double* stack
    ) noexcept nogil
    cdef double _evaluate_danger_signs(self, double* row, double* stack) noexcept nogil


cdef void _raise_level(
    Decision* decision, Level level, FindingKind kind, Py_ssize_t index
) noexcept nogil
