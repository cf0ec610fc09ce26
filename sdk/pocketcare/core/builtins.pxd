# Builtin functions of gcc and clang.

cdef extern from * nogil:
    int count_set_bits "__builtin_popcountll"(unsigned long long mask)
    int count_trailing_zeros "__builtin_ctzll"(unsigned long long mask)
    int cpu_supports "__builtin_cpu_supports"(const char* feature)
    # Its argument must be a literal in the generated C.
    const char* AVX2 '"avx2"'
    const char* FMA '"fma"'
