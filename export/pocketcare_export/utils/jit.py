"""numba decorators. Compiled functions are cached on disk and release the GIL."""

from numba import njit

jit_compile = njit(cache=True, nogil=True, error_model="numpy")
# Also permits fused multiply-add, so the last bit of a result can depend on the CPU, as with BLAS.
jit_compile_fused = njit(cache=True, nogil=True, error_model="numpy", fastmath={"contract"})
