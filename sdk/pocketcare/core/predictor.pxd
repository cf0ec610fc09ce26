cimport cython

from pocketcare.core.triage cimport TriageKernel, Workspace


@cython.final
cdef class RowPredictor:
    cdef TriageKernel _triage
    cdef object _prediction_type
    cdef tuple _classes
    cdef object _build_curve
    cdef object _compute_interval
    cdef bint _has_row_warnings
    cdef Workspace _idle_workspace

    cdef Workspace _take_workspace(self)
    cdef object _predict(self, Workspace workspace, object row, str language)
