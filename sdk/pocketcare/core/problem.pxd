cimport cython

from pocketcare.core.distance cimport DistanceKernel
from pocketcare.core.expressions cimport ProgramList
from pocketcare.core.memory cimport Arena
from pocketcare.core.moves cimport MoveTable
from pocketcare.core.triage cimport TriageKernel
from pocketcare.core.variants cimport Variants


@cython.final
cdef class SearchProblem:
    cdef readonly Variants variants
    cdef readonly MoveTable table
    cdef readonly Py_ssize_t max_changes
    cdef readonly bint rejected_by_constraint
    cdef readonly bint rejected_by_guide
    cdef readonly bint has_subresolution_move
    cdef double* costs
    cdef Arena _arena
    cdef TriageKernel _triage
    cdef bint _is_deriving
    cdef ProgramList _violations
    cdef int* _reads_column
    cdef double* _stack
    cdef double* _input_row
    cdef double* _unimputed_row
    cdef Py_ssize_t _unimputed_count
    cdef double* _changed_row
    cdef double* _candidate
    cdef int* _state
    cdef DistanceKernel _distance
    cdef double* _prototypes
    cdef Py_ssize_t _prototype_count
    cdef double _radius
    cdef double _max_distance

    cdef bint satisfies_constraints(self, int* state) noexcept nogil
    cdef bint is_feasible(self, int* state) noexcept nogil
    cdef bint _passes_rules(self, double* row) noexcept nogil
    cdef double _measure_nearest(self, double* row, double sufficient, int* nearest) noexcept nogil
