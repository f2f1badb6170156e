"""The language that formulas are written in.

A formula is ordinary Python over `Vector` values. It runs once, while Numba compiles a kernel,
and each operation on a `Vector` appends an instruction to that kernel. Python's own loops,
closures and classes therefore cost nothing at run time; `control` has those that remain.
"""
