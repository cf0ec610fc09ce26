from pocketcare.core.memory cimport Arena
from pocketcare.core.structs cimport Link, Quantity


cdef class HeadKernel:
    cdef readonly Py_ssize_t score_count
    cdef readonly Py_ssize_t output_count
    cdef readonly double threshold
    cdef readonly double threshold_log_odds
    cdef readonly bint has_target_classes
    cdef Link _link
    cdef bint _is_binary
    cdef double _sign
    cdef Arena _arena
    cdef int* _risk_indexes
    cdef Py_ssize_t _risk_index_count
    cdef int* _is_target
    cdef double _slope
    cdef double* _shifts

    cdef double _calibrate_score(self, double* scores, Py_ssize_t index) noexcept nogil
    cdef void apply_link(self, double* scores, double* outputs) noexcept nogil
    cdef double get_risk(self, double* outputs) noexcept nogil
    cdef double convert_to_risk(self, double* scores) noexcept nogil
    cdef void add_risks(self, double* scores, Py_ssize_t row_count, double* sums) noexcept nogil
    cdef double convert_to_log_odds(self, double* scores) noexcept nogil
    cdef double compute_objective(self, double* scores) noexcept nogil
    cdef double _compute_shortfall(self, double* outputs) noexcept nogil
    cdef object _map_rows(
        self, object rows, Py_ssize_t input_width, Py_ssize_t width, Quantity quantity
    )


cdef double to_log_odds(double risk) noexcept nogil
cdef double _to_probability(double log_odds) noexcept nogil
cdef double _to_hazard(double score) noexcept nogil
