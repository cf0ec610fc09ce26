from pocketcare.core.structs cimport FindingKind, Findings


cdef void add_finding(Findings* findings, FindingKind kind, Py_ssize_t index) noexcept nogil
cdef list list_findings(Findings* findings)
