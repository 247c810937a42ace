"""The `numba` backend. Nothing here is needed to understand the mathematics; docs/backends.md is its guide.

A vector is one cache line, and holds the same activation of 16 samples (8 in float64). Those samples are a
*tile*. So every lane does useful work, however few channels a layer has.
"""
