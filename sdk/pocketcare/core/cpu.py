"""Detect x86-64 processor features. This module is not built for other architectures."""

from cython.cimports.pocketcare.core.builtins import AVX2, FMA, cpu_supports


def supports_avx2() -> bool:
    return bool(cpu_supports(AVX2) and cpu_supports(FMA))
