"""The `numba` backend's kernels. Nothing here is needed to understand the mathematics.

    code, compiler   write a kernel in Python on whole vectors; Numba compiles and caches it
    products, moves, elementwise   the kernels
    program, pool    a list of kernel calls, and the threads that run it without the interpreter
    lowering, fused, single   layers as such programs
    matrices         matrix products as such programs
    recycling        memory for large results

A vector is one cache line, and holds the same activation of 16 samples (8 in float64): a *tile*.
So every lane does useful work however few channels a layer has. docs/architecture.md says more.
"""
