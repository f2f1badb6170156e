"""Householder reflections, and the LQ factorisation that is made of them."""

import numpy as np

from ..simd.control import for_range
from ..simd.floats import copysign, sqrt
from ..simd.memory import Variable
from ..simd.vector import Vector, at_least, at_most, where
from ..special.elementary import power_of_two, split
from .matrix import Matrix, backwards, blocks

_ROWS_TOGETHER = 4


def normalising_scale(size: Vector) -> Vector:
    """A power of two, itself a normal number, that brings this size near to 1."""
    most = np.finfo(size.dtype).maxexp - 2
    return power_of_two(-at_least(at_most(split(size)[1], most), -most))


def find_reflection(x: Matrix) -> Vector:
    """Returns tau, such that I - tau v v^T takes the first row to a multiple of (1, 0, ...).

    The row becomes that multiple followed by the rest of v, whose first entry is 1.
    """
    tail, squares = Variable(x.number(0)), Variable(x.number(0))
    with for_range(1, x.columns) as j:
        tail.set(at_least(tail.get(), abs(x[0, j])))
    scale = normalising_scale(at_least(tail.get(), abs(x[0, 0])))
    with for_range(1, x.columns) as j:
        entry = x[0, j] * scale
        squares.set(entry * entry + squares.get())
    head, needed = (x[0, 0] * scale).rounded(), tail.get() > 0
    image = -copysign(sqrt(head * head + squares.get()), head)
    reciprocal = where(needed, 1 / (head - image), 0)
    with for_range(1, x.columns) as j:
        x[0, j] = x[0, j] * scale * reciprocal
    x[0, 0] = where(needed, image / scale, x[0, 0])
    return where(needed, (image - head) / image, 0)


def reflect_rows(target: Matrix, v: Matrix, tau: Vector) -> None:
    with blocks(0, target.rows, _ROWS_TOGETHER) as rows:
        heads = [target[i, 0] for i in rows]
        dots = [Variable(head) for head in heads]
        with for_range(1, target.columns) as j:
            for i, dot in zip(rows, dots, strict=True):
                dot.set(target[i, j] * v[0, j] + dot.get())
        shares = [(dot.get() * tau).rounded() for dot in dots]
        with for_range(1, target.columns) as j:
            updated = [
                target[i, j] - share * v[0, j] for i, share in zip(rows, shares, strict=True)
            ]
            for i, entry in zip(rows, updated, strict=True):
                target[i, j] = entry
        for i, head, share in zip(rows, heads, shares, strict=True):
            target[i, 0] = head - share


def identity(out: Matrix) -> None:
    out.fill(lambda i, j: out.number(i == j))


def apply_reflections(q: Matrix, reflections: Matrix, taus: Matrix) -> None:
    """Turns an identity into the first rows of the product of the reflections, last one first."""
    with backwards(q.rows) as i:
        reflect_rows(q.corner(i, i), reflections.corner(i, i), taus[i, 0])


def lq(a: Matrix, q: Matrix, taus: Matrix) -> None:
    """Leaves L in the lower triangle of a."""
    with for_range(0, a.rows) as i:
        taus[i, 0] = tau = find_reflection(a.corner(i, i))
        reflect_rows(a.corner(i + 1, i), a.corner(i, i), tau)
    identity(q)
    apply_reflections(q, a, taus)
