"""Chooses between the two builds of a kernel on x86-64: the baseline, and that for processors with AVX2.

`setup.py` compiles the modules that gain by it a second time, into `_core/avx2/`. Both builds come from one source, and
neither fuses a multiply and an add, so their results have the same bits.
"""

import os
from importlib import import_module

cdef extern from *:
    """
    #ifdef __x86_64__
    #define THSUB_HAS(name) __builtin_cpu_supports(name)
    #else
    #define THSUB_HAS(name) 0
    #endif
    // One test for each of AVX2_FLAGS in setup.py.
    #define THSUB_HAS_AVX2 (THSUB_HAS("avx2") && THSUB_HAS("bmi") && THSUB_HAS("bmi2") && THSUB_HAS("popcnt"))
    """
    const bint HAS_AVX2 "THSUB_HAS_AVX2"


def prefer_avx2(str core not None):
    """If this processor can run them, put the AVX2 modules first on the search paths of the core's packages."""
    top = os.path.join(import_module(core).__path__[0], "avx2")
    for folder, _, modules in os.walk(top) if HAS_AVX2 else ():
        if modules:
            import_module(core + folder.removeprefix(top).replace(os.sep, ".")).__path__.insert(0, folder)
